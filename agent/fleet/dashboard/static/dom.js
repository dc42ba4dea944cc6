// Elements are only ever built here, where a string can become nothing but text.

export const byId = (id) => document.getElementById(id);

/** el("a.row.online", {href}, "text", child). The attributes are optional; false children are skipped. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (name.startsWith("on")) node[name] = value;
      else if (name === "style") node.style.cssText = value;
      else node.setAttribute(name, value);
    }
  }
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

/** Replace only the children that differ, so that focus, a selection or a click survives. */
export function fill(parent, ...children) {
  const wanted = children.flat().filter(Boolean);
  wanted.forEach((child, index) => {
    const old = parent.children[index];
    if (!old) return parent.append(child);
    if (old.isEqualNode(child)) return;
    const focused = old === document.activeElement;
    old.replaceWith(child);
    if (focused) child.focus({ preventScroll: true });
  });
  while (parent.children.length > wanted.length) parent.lastChild.remove();
}

export function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text; // or a selection would be lost
}

/** Text that is shortened in its middle, since ids and versions differ at their ends. */
export function shortened(text) {
  const letters = [...text];
  if (letters.length <= 12) return el("span.shortened", text);
  const [head, tail] = [letters.slice(0, -8), letters.slice(-8)].map((part) => part.join(""));
  return el("span.shortened", { title: text }, el("span.clip", head), el("span", tail));
}

export const themeColour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

/** Clear a canvas and match it to the screen's pixels. Draw in CSS pixels. */
export function freshCanvas(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `500 11px ${getComputedStyle(canvas).fontFamily}`;
  return { pen, width, height };
}

/** Calls to the returned function are merged into one for the next frame. */
export function oncePerFrame(draw) {
  let pending = false;
  return () => {
    if (pending) return;
    pending = true;
    requestAnimationFrame(() => {
      pending = false;
      draw();
    });
  };
}

export const jpeg = (base64) => `data:image/jpeg;base64,${base64}`;
