// A form's fields for the parameters of a job, made from their JSON schemas.

import { parseJson } from "./api.js";
import { field } from "./dialog.js";
import { h } from "./dom.js";
import { select } from "./widgets.js";

/** The schema of a value that is not null. If several types are allowed, it names none. */
function essence({ anyOf, $defs, ...schema }) {
  const choices = anyOf?.filter(({ type }) => type !== "null") ?? [schema];
  if (choices.length !== 1) return {};
  return choices[0].$ref ? $defs[choices[0].$ref.split("/").at(-1)] : choices[0];
}

function hint({ type, format, properties }) {
  if (properties) return `JSON with ${Object.keys(properties).join(", ")}`;
  const words = { string: "text", integer: "whole number", array: "JSON list", object: "JSON object" };
  return format ?? words[type] ?? type ?? "text or JSON";
}

/** A field that starts with `value`, and a function that reads the field. Both are undefined for no value. */
function valueField({ name, required, default: usual, json_schema }, value) {
  const schema = essence(json_schema);
  const choices = schema.type === "boolean" ? [true, false] : schema.enum;
  const isText = schema.type === "string";
  const write = (given) => (given == null ? "" : isText ? given : JSON.stringify(given));
  const attributes = { required: required && value === undefined, "aria-label": name };
  const blank = ["", write(usual) && `Default: ${usual}`];
  const control = choices
    ? select([blank, ...choices.map((each) => [write(each), String(each)])], "", attributes)
    : h(["array", "object"].includes(schema.type) ? "textarea" : "input", { ...attributes, placeholder: write(usual) });
  control.value = write(value);
  const initial = control.value;

  function read() {
    // An untouched field keeps even a value that it cannot show, such as null or text of several lines.
    if (control.value === initial) return value;
    if (!control.value) return undefined;
    try {
      return isText ? control.value : parseJson(control.value);
    } catch {
      if (control.matches("textarea")) throw new Error(`${name}: this is not JSON.`);
      return control.value;
    }
  }
  const label = h("span", h("code", name), h("span.muted", !choices && ` ${hint(schema)}`, required && " (required)"));
  return { element: field(label, control), read };
}

/** Fields for a job's parameters, filled in from `values`, and a function that reads them as arguments. */
export function argumentFields(parameters, values = {}) {
  const others = Object.entries(values).filter(([key]) => !parameters.some(({ name }) => name === key));
  const parts = parameters.map((parameter) => {
    const { name } = parameter;
    const isRest = name.startsWith("**");
    const { element, read } = valueField(parameter, isRest ? Object.fromEntries(others) : values[name]);
    return { element, read: () => (isRest ? read() : { [name]: read() }) };
  });
  return {
    fields: parts.length ? parts.map(({ element }) => element) : h("p.muted", "This job takes no arguments."),
    read: () => Object.assign({}, ...parts.map(({ read }) => read())),
  };
}

/** The same for a single value, such as a signal's. A model gets a field for each of its own fields. */
export function valueFields(parameter) {
  const { type, properties, required = [], $defs } = parameter.json_schema;
  if (type === "null") return { fields: h("p.muted", "It carries no value."), read: () => null };
  if (!properties) {
    const { element, read } = valueField(parameter);
    return { fields: element, read };
  }
  const describe = ([name, schema]) => ({
    name,
    required: required.includes(name),
    default: schema.default,
    json_schema: { ...schema, $defs },
  });
  return argumentFields(Object.entries(properties).map(describe));
}
