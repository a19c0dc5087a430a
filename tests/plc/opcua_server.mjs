// node-opcua as a PLC, with the namespace `urn:plc`. It trusts only the certificates in pki/trusted/certs.
// It makes a part whenever the last is acknowledged, up to PARTS. Each of its TAGS tags, T0 and on, counts up once a second.
import { appendFileSync } from "node:fs";
import * as opcua from "node-opcua";

const [host, port] = process.argv.slice(2);
const { DataType } = opcua;
const server = new opcua.OPCUAServer({
  host,
  hostname: host,
  port: Number(port),
  serverCertificateManager: new opcua.OPCUACertificateManager({ rootFolder: "pki", automaticallyAcceptUnknownCertificate: false }),
  userManager: { isValidUser: (user, password) => user === "app" && password === "secret" },
});
await server.initialize();
const space = server.engine.addressSpace.registerNamespace("urn:plc");
const cell = space.addObject({ organizedBy: server.engine.addressSpace.rootFolder.objects, browseName: "Cell" });

function add(name, dataType, value) {
  const tag = space.addVariable({ componentOf: cell, nodeId: `s=${name}`, browseName: name, dataType, minimumSamplingInterval: 0 });
  tag.setValueFromSource({ dataType, value });
  return tag;
}

const [count, ack, number] = ["Count", "Ack", "N"].map((name) => add(name, DataType.UInt32, 0));
let offeredAt;
function offer(value) {
  if (value > Number(process.env.PARTS ?? 0)) return;
  for (const tag of [number, count]) tag.setValueFromSource({ dataType: DataType.UInt32, value });
  offeredAt = performance.now();
}
ack.on("value_changed", ({ value }) => {
  appendFileSync("acknowledged", `0 ${(performance.now() - offeredAt).toFixed(1)}\n`);
  offer(value.value + 1);
});
offer(1);

const tags = Array.from({ length: Number(process.env.TAGS ?? 0) }, (_, index) => add(`T${index}`, DataType.UInt32, 0));
let ticks = 0;
setInterval(() => {
  ticks += 1;
  for (const tag of tags) tag.setValueFromSource({ dataType: DataType.UInt32, value: ticks });
}, 1000);

await server.start();
console.log("the PLC is running");
