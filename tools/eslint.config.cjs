const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  js.configs.recommended,
  { ignores: ["cli/**"], languageOptions: { globals: globals.node } },
  { files: ["cli/**/*.js"], languageOptions: { globals: globals.browser } },
];
