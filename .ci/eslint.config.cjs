// `.ci/run` installs these packages, and points NODE_PATH at them.
module.exports = [
  require("@eslint/js").configs.recommended,
  { files: ["host/api/web/*.js"], languageOptions: { globals: require("globals").browser } },
];
