// A Towline payload plugin. `towline plugin test` runs it on the files in cases/.

/**
 * @param {{serial: string, torque: number, ok: boolean}} event The map's inputs.
 * @param {{config: {plant?: string}}} context It has the `config` beside the plugin's name in the YAML.
 */
export function record(event, context) {
  if (event.serial.includes("|")) {
    throw new Error("the serial has a `|` in it");
  }
  const plant = context.config.plant ?? "PLANT";
  return `${plant}|${event.serial}|${event.torque.toFixed(2)}|${event.ok ? "PASS" : "FAIL"}`;
}
