// Usage: host.js LIBRARY. Has a worker thread and a child, and leaves SIGTERM to Node.
const { spawnSync } = require("child_process");
const { Worker } = require("worker_threads");

try {
  process.dlopen({ exports: {} }, process.argv[2]);
} catch (error) {
  if (!/self-register/.test(error.message)) throw error;
}
process.on("exit", (status) => console.log("exit", status));
console.log("child", spawnSync("sh", ["-c", "exit 4"]).status);
const source = "require('worker_threads').parentPort.postMessage('worker'); setInterval(Date, 1)";
new Worker(source, { eval: true }).on("message", (message) => {
  console.log(message);
  process.stdin.on("data", () => process.exit(3));
  console.log("ready");
});
