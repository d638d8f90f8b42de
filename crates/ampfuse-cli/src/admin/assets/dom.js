// Helpers for the DOM. None of them sets markup, so a name or a reason is always shown as text.

/**
 * @template {Element} T
 * @param {ParentNode} root
 * @param {string} selector
 * @param {new () => T} type
 */
export function findAs(root, selector, type) {
  const element = root.querySelector(selector);
  if (!(element instanceof type)) throw new Error(`The page has no ${selector}.`);
  return element;
}

/**
 * @param {ParentNode} root
 * @param {string} selector
 */
export const find = (root, selector) => findAs(root, selector, HTMLElement);

/** @param {string} id */
export function fromTemplate(id) {
  return find(document.importNode(findAs(document, `template#${id}`, HTMLTemplateElement).content, true), "*");
}

/**
 * Leaves unchanged text alone, so that it can be selected and is not announced again.
 *
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * @param {ParentNode} root
 * @param {string} symbol
 */
export function setIcon(root, symbol) {
  findAs(root, ".icon use", SVGUseElement).setAttribute("href", `#${symbol}`);
}

/**
 * Makes these the children, moving as few as it can and keeping the keyboard's focus.
 *
 * @param {Element} parent
 * @param {Element[]} children
 */
export function arrange(parent, children) {
  const [focused, wanted] = [document.activeElement, new Set(children)];
  [...parent.children].filter((child) => !wanted.has(child)).forEach((child) => child.remove());
  children.forEach((child, index) => {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  });
  if (focused !== document.activeElement && focused instanceof HTMLElement) focused.focus({ preventScroll: true });
}
