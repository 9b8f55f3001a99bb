import js from "@eslint/js";

const markup = "innerHTML outerHTML insertAdjacentHTML setHTMLUnsafe srcdoc createContextualFragment".split(" ");

export default [
  js.configs.recommended,
  {
    rules: {
      // TypeScript checks names, and knows the globals.
      "no-undef": "off",
      "no-shadow": "error",
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-new-func": "error",
      eqeqeq: "error",
      "prefer-const": ["error", { destructuring: "all" }],
      "no-restricted-properties": [
        "error",
        ...markup.map((property) => ({ property, message: "Names must stay text." })),
      ],
    },
  },
];
