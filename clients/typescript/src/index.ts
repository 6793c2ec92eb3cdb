export type { ConnectOptions } from "./channel.js";
export { type Client, connect } from "./client.js";
export { BatchgateError, type Status } from "./errors.js";
export { paginate } from "./paginate.js";
export type { Snapshot, Trouble, Watch, WatchOptions } from "./watch.js";
