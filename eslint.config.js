import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";

const DASHBOARD = "crates/ampfuse-cli/src/admin/assets/*.js";

export default defineConfig(
  globalIgnores(["target/"]),
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  { ignores: [DASHBOARD], languageOptions: { globals: globals.node } },
  { files: [DASHBOARD], languageOptions: { globals: globals.browser } },
);
