/* A program whose work is known. Its argument picks the work. It writes a line when it is ready. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline))

static volatile unsigned long sink;

/* Each step waits for the one before, so a step takes the same time in each function. */
#define WORK(steps) do { \
    unsigned long state = sink; \
    for (long step = 0; step < (steps); step++) state = state * state + 1; \
    sink = state; \
} while (0)

APART void light(void) { WORK(100000); }
APART static void heavy(void) { WORK(300000); }
APART void serve(void) { heavy(); light(); sink++; }

APART void ask_the_time(void) {
    struct timespec now;
    for (;;) clock_gettime(CLOCK_MONOTONIC, &now);
}

static void *touch_pages(void *unused) {
    char *pages = mmap(0, 1000L * getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pages, 1000L * getpagesize(), MADV_NOHUGEPAGE);
    for (long page = 0; page < 1000; page++) pages[page * getpagesize()] = 1;
    return unused;
}

/* For each line of input, 1,000 faults in a new thread and 1,000 in a new process. */
static void fault_on_request(void) {
    while (getchar() == '\n') {
        pthread_t thread;
        pthread_create(&thread, 0, touch_pages, 0);
        pthread_join(thread, 0);
        if (fork() == 0) _exit(touch_pages(0) != 0);
        wait(0);
        puts("done");
        fflush(stdout);
    }
}

int main(int count, char **words) {
    const char *work = words[1];
    if (!strcmp(work, "once")) {
        for (int request = 0; request < 10; request++) serve();
        return 0;
    }
    /* 200 workers, and 100 more after a line of input. */
    for (int worker = 0; !strcmp(work, "pool") && worker < 300; worker++) {
        if (worker == 200) { puts("ready"); fflush(stdout); getchar(); }
        if (fork() == 0) for (;;) { if (worker < 200) pause(); for (int request = 0; request < 40; request++) serve(); pause(); }
    }
    puts("ready");
    fflush(stdout);
    while (!strcmp(work, "pool")) pause();
    while (!strcmp(work, "serve")) serve();
    while (!strcmp(work, "spawn")) {
        if (fork() == 0) _exit(execl(words[0], words[0], "once", (char *)0));
        wait(0);
    }
    if (!strcmp(work, "time")) ask_the_time();
    if (!strcmp(work, "fault")) fault_on_request();
    /* Each mapping makes a record as long as the file's name. */
    for (int file = open(words[count - 1], O_RDONLY); !strcmp(work, "map");)
        munmap(mmap(0, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0), 1);
    return 0;
}
