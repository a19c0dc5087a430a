// The OAuth2 server of tests/servers, on oidc-provider. Its arguments are HOST, PORT and TLS_PORT.
//
// The clients `app` and `brief` have the secret `secret`, and tokens that last 10 minutes and 6 seconds. A token is a JWT if
// a `resource` is asked for. Any other is forgotten at a restart, and /check says whether it is good.
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import Provider from "oidc-provider";

const [host, port, tlsPort] = process.argv.slice(2);
const client = (id) => ({
  client_id: id,
  client_secret: "secret",
  grant_types: ["client_credentials"],
  redirect_uris: [],
  response_types: [],
});
const provider = new Provider(`http://${host}:${port}`, {
  clients: ["app", "brief"].map(client),
  scopes: ["mes"],
  ttl: { ClientCredentials: (_context, _token, { clientId }) => (clientId === "brief" ? 6 : 600) },
  features: {
    clientCredentials: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo: (_context, audience) => ({ audience, scope: "mes", accessTokenFormat: "jwt" }),
    },
  },
});
provider.on("grant.success", () => console.log("granted a token"));
provider.on("grant.error", () => console.log("refused a login"));
const serveOAuth2 = provider.callback();

async function serve(request, response) {
  if (request.url !== "/check") {
    return serveOAuth2(request, response);
  }
  const token = await provider.ClientCredentials.find(request.headers.authorization?.replace("Bearer ", ""));
  response.writeHead(token?.isValid ? 204 : 401).end();
}

http.createServer(serve).listen(port, host);
https.createServer({ cert: readFileSync("server.pem"), key: readFileSync("server.key") }, serve).listen(tlsPort, host);
console.log("the token server is running");
