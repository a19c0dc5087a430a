// `.ci/run` installs these packages, and points NODE_PATH at them.
const scriptGlobals = { console: "readonly", Decimal: "readonly", Payload: "readonly" };

module.exports = [
  require("@eslint/js").configs.recommended,
  { files: ["host/api/web/*.js"], languageOptions: { globals: require("globals").browser } },
  { files: ["tests/plugins/js/*.js"], languageOptions: { globals: scriptGlobals } },
  { files: ["tests/{oauth2,plc}/*.mjs"], languageOptions: { globals: require("globals").node } },
];
