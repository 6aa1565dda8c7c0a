// Pages are trees of plain values. patch makes the document match one, and keeps
// the elements that stay, with their focus, selection and typed text.

// h describes an element such as 'a.button.quiet'. A child that is no element is always text.
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split('.');
  if (props?.constructor !== Object || props.tag) {
    [props, children] = [{}, [props, ...children]];
  }
  const className = [...classes, props.class].filter(Boolean).join(' ');
  return {tag, props: {...props, class: className || null}, children};
}

const drawn = new WeakMap();

export function patch(parent, children) {
  const wanted = children.flatMap((child, at) => [child].flat(Infinity).map((item, within) => {
    const node = item?.tag ? item : {text: item === false || item == null ? '' : String(item)};
    return {...node, key: `${node.tag} ${node.props?.key ?? `${at}.${within}`}`};
  })).filter(node => node.text !== '');
  const keys = new Set(wanted.map(node => node.key)), kept = new Map();
  for (const old of [...parent.childNodes]) {
    const key = drawn.get(old)?.key;
    if (keys.has(key) && !kept.has(key)) kept.set(key, old); else old.remove();
  }
  let place = parent.firstChild;
  for (const node of wanted) {
    const element = kept.get(node.key) ?? create(parent, node);
    kept.delete(node.key);
    update(element, node);
    if (element === place) place = place.nextSibling; else parent.insertBefore(element, place);
  }
}

function create(parent, {tag}) {
  if (!tag) return document.createTextNode('');
  return document.createElementNS(tag === 'svg' ? 'http://www.w3.org/2000/svg' : parent.namespaceURI, tag);
}

function update(element, node) {
  const before = drawn.get(element) ?? {};
  drawn.set(element, node);
  if (!node.tag) {
    if (before.text !== node.text) element.data = node.text;
    return;
  }
  for (const name in {...before.props, ...node.props}) {
    const value = node.props[name];
    if (name === 'key' || value === before.props?.[name]) continue;
    if (name.startsWith('on')) element[name] = value;
    else if (name === 'style') element.style.cssText = value ?? '';
    else if (value === false || value == null) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? '' : value);
  }
  patch(element, node.children);
}
