/** Sends `body` to one server, and resolves with the body of its response. */
export type PostRequest = (body: string) => Promise<string>;

/** Sends each request to the server that has the fewest requests in flight. */
export function createBalancer(postFunctions: PostRequest[]): PostRequest {
  const servers = postFunctions.map((postRequest) => ({ postRequest, inFlight: 0 }));
  return async (body) => {
    const server = servers.reduce((a, b) => (b.inFlight < a.inFlight ? b : a));
    server.inFlight++;
    try {
      return await server.postRequest(body);
    } finally {
      server.inFlight--;
    }
  };
}
