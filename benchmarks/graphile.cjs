// Times Graphile Worker, with the batching that its manual advises. It prints one JSON object.
// Usage: node graphile.cjs '{"scenario": "drain", "url": "postgresql://...", "n": 50000}'
const graphile = require("graphile-worker");

const { scenario, url, n, slots, keys } = JSON.parse(process.argv[2]);
const logger = new graphile.Logger(() => () => {});

// Gives the time at which the last of `n` jobs started, once the worker has recorded them all and stopped.
async function workOff(parsedCronItems) {
  let started = 0, allStarted;
  const last = new Promise((resolve) => (allStarted = resolve));
  const worker = {
    connectionString: url,
    concurrentJobs: slots ?? 24,
    maxPoolSize: 25,
    localQueue: { size: slots ? slots + 1 : 500 },
    completeJobBatchDelay: 0,
    failJobBatchDelay: 0,
  };
  const taskList = { nothing: () => void (++started === n && allStarted(Date.now())) };
  const runner = await graphile.run({ preset: { worker }, taskList, parsedCronItems, logger, noHandleSignals: true });
  const time = await last;
  await runner.stop();
  return time;
}

async function drain(utils) {
  const job = (index) => ({ identifier: "nothing", payload: {}, queueName: keys && `key${index % keys}` });
  await utils.addJobs([...Array(n).keys()].map(job));
  await utils.withPgClient((client) => client.query("ANALYZE"));
  const began = performance.now();
  await workOff([]);
  return { rate: n / ((performance.now() - began) / 1000) };
}

// Its crontab has no seconds, so the lines are due at the next whole minute.
async function burst() {
  const untilMinute = 60000 - (Date.now() % 60000);
  await new Promise((resolve) => setTimeout(resolve, untilMinute > 4000 ? untilMinute - 4000 : untilMinute + 56000));
  const line = (index) => ({ task: "nothing", match: "* * * * *", identifier: `line${index}` });
  return { last: (await workOff(graphile.parseCronItems([...Array(n).keys()].map(line)))) % 60000 };
}

async function main() {
  const utils = await graphile.makeWorkerUtils({ connectionString: url, logger });
  await utils.migrate();
  console.log(JSON.stringify(await { drain, burst }[scenario](utils)));
  await utils.release();
}

main();
