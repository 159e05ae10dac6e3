// The TypeScript SDK as a client. Reads {sdk, server, calls} as JSON on standard input, makes each labelled
// [method, params] call in turn, and prints what came back. `server` is {command, args} or {url, token}.
import { json } from "node:stream/consumers";
import { pathToFileURL } from "node:url";

const { sdk, server, calls } = await json(process.stdin);
const load = (module) => import(pathToFileURL(`${sdk}/dist/esm/${module}.js`));
const { Client } = await load("client/index");
const { ElicitRequestSchema, ProgressNotificationSchema } = await load("types");

async function transport() {
  if (server.url) {
    const { StreamableHTTPClientTransport } = await load("client/streamableHttp");
    const headers = { authorization: `Bearer ${server.token}` };
    return new StreamableHTTPClientTransport(new URL(server.url), { requestInit: { headers } });
  }
  const { StdioClientTransport } = await load("client/stdio");
  return new StdioClientTransport(server);
}

const seen = { replies: {}, progress: [], questions: [] };
const client = new Client({ name: "typescript", version: "1" }, { capabilities: { elicitation: { form: {} } } });
// The SDK's own `onprogress` loses a notification that arrives in the same read as the result.
client.setNotificationHandler(ProgressNotificationSchema, ({ params }) => seen.progress.push(params));
client.setRequestHandler(ElicitRequestSchema, ({ params }) => {
  seen.questions.push(params);
  return { action: "accept", content: { name: "Ada" } };
});

await client.connect(await transport());
seen.instructions = client.getInstructions();
for (const [label, [method, params]] of Object.entries(calls)) {
  seen.replies[label] = await client[method](params).catch(({ code, message }) => ({ error: { code, message } }));
}
await client.close();
console.log(JSON.stringify(seen));
