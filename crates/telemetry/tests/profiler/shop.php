<?php

// `price` takes a quarter of the CPU time, and `fetch` sleeps.

declare(strict_types=1);

class Cart
{
    public function price(): void
    {
        for ($i = 0; $i < 50000; $i++);
    }
}

function render(): void
{
    for ($i = 0; $i < 150000; $i++);
}

function total(): void
{
    (new Cart())->price();
}

function fetch(): void
{
    usleep(1000);
}

function serve(): void
{
    while (true) {
        total();
        render();
        fetch();
    }
}

echo "\n";
serve();
