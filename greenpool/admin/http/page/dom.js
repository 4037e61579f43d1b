// Every element is built here, and a string only ever becomes a text node or an attribute's value.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** html("span.badge.good", {title: "..."}, children...); the attributes may be left out. */
export function html(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  return build(document.createElement(tag), classes.length ? { class: classes.join(" "), ...attributes } : attributes, children);
}

export function svg(tag, attributes, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export const badge = (tone, text) => html(`span.badge.${tone}`, text);
export const nothing = (text) => html("p.quiet", text);

/** `subject` is the node, client or database that the action is for. */
export function button(action, label, subject = "", name = label) {
  return html("button", { type: "button", "data-action": action, "data-subject": subject, "aria-label": name }, label);
}

export function table(headings, rows) {
  const head = html("thead", html("tr", headings.map((heading) => html("th", { scope: "col" }, heading))));
  const body = html("tbody", rows.map((cells) => html("tr", cells.map((cell) => html("td", cell)))));
  return html("div.scroll", { tabindex: 0 }, html("table", head, body));
}

export const byId = (id) => document.getElementById(id);

/** Changes only what differs, so that a refresh takes away no focus, selection or half-made click. */
export function show(id, ...children) {
  reconcile(byId(id), html("div", children));
}

function reconcile(present, wanted) {
  const children = [...wanted.childNodes];
  while (present.childNodes.length > children.length) present.lastChild.remove();
  children.forEach((child, index) => {
    const old = present.childNodes[index];
    if (!old) present.append(child);
    else if (old.nodeName !== child.nodeName) old.replaceWith(child);
    else if (old.isEqualNode(child)) return;
    else if (old.nodeType === Node.TEXT_NODE) old.data = child.data;
    else {
      for (const name of old.getAttributeNames()) if (!child.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of child.attributes) old.setAttribute(name, value);
      reconcile(old, child);
    }
  });
}
