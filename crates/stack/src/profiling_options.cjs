// Node.js loads this before the application, in a server that corewise has started for the profiler.
'use strict';
const fs = require('fs');
const v8 = require('v8');

// A perf map does not list inlined functions, so only those that V8 counts as small may be inlined.
const SMALL_FUNCTION_BYTES = 27;
if (require('worker_threads').isMainThread) {
  v8.setFlagsFromString(`--max-inlined-bytecode-size=${SMALL_FUNCTION_BYTES}`);
  if (parseInt(process.versions.v8, 10) >= 12) {
    v8.setFlagsFromString(`--max-maglev-inlined-bytecode-size=${SMALL_FUNCTION_BYTES}`);
  }
}

// V8 has opened a perf map, and a log in the current folder. Once they are unlinked, nothing is left however the
// process ends. The profiler reads the map through the open descriptor.
const isOfV8 = new RegExp(`^/tmp/perf-${process.pid}\\.map$|/isolate-0x[0-9a-f]+-${process.pid}-v8\\.log$`);
for (const descriptor of fs.readdirSync('/proc/self/fd')) {
  try {
    const path = fs.readlinkSync(`/proc/self/fd/${descriptor}`);
    if (isOfV8.test(path)) fs.unlinkSync(path);
  } catch {
    // The descriptor was closed meanwhile, as that of the listing itself is.
  }
}
