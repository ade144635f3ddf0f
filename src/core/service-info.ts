/** The result of `GET /v1/info`. Times are in ISO 8601. */
export interface ServiceInfo {
  /** The service's clock, from which a client computes the age of a run. */
  time: string;
  startedAt: string;
  /** The number of runs in the token's scope that have completed with a nonzero exit code since `startedAt`. */
  nonzeroExitCount: number;
  token: {
    scope: "service" | "workspace" | "thread";
    /** It is present only for a Workspace's token. */
    workspace?: string;
    readOnly: boolean;
    expiresAt?: string;
  };
}
