// The mosaic on screen: pan, zoom, scale bar and picking. The view's centre and fields' places are in run pixels.
export class View {
  #centre = { y: 0, x: 0 };
  #zoom = 1;
  #pending = [];

  /** `source` has `fields`, `style`, `needsImage(field)` and `picked(field, y, x)`. */
  constructor(canvas, scale, source) {
    Object.assign(this, { canvas, scale, source, following: true, focus: null, marker: null });
    new ResizeObserver(() => this.redraw()).observe(canvas);
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.#zoomBy(Math.exp(-event.deltaY / 400), event.offsetY, event.offsetX);
    }, { passive: false });
    let travelled = null;
    canvas.addEventListener("pointerdown", (event) => {
      travelled = 0;
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", ({ movementX, movementY }) => {
      if (travelled === null) return;
      travelled += Math.hypot(movementX, movementY);
      if (travelled >= 4) this.#pan(-movementY, -movementX);
    });
    canvas.addEventListener("pointerup", (event) => {
      if (travelled !== null && travelled < 4) this.#pick(event.offsetY, event.offsetX);
      travelled = null;
    });
    canvas.addEventListener("keydown", (event) => {
      const middle = [canvas.clientHeight / 2, canvas.clientWidth / 2];
      const action = {
        ArrowUp: () => this.#pan(-40, 0), ArrowDown: () => this.#pan(40, 0),
        ArrowLeft: () => this.#pan(0, -40), ArrowRight: () => this.#pan(0, 40),
        "+": () => this.#zoomBy(1.4, ...middle), "=": () => this.#zoomBy(1.4, ...middle),
        "-": () => this.#zoomBy(1 / 1.4, ...middle), 0: () => this.fit(this.focus), Enter: () => this.#pick(...middle),
      }[event.key];
      if (action && !event.ctrlKey && !event.metaKey) {
        event.preventDefault();
        action();
      }
    });
    for (const name of ["focus", "blur"]) canvas.addEventListener(name, () => this.redraw());
  }

  /** Keep this field, or all of them, in view until the user moves it. */
  fit(field) {
    Object.assign(this, { focus: field, following: true });
    this.redraw();
  }

  /** Resolves once the next frame is drawn, which in a background tab is when it comes back. */
  redraw() {
    if (!this.#pending.length) {
      requestAnimationFrame(() => {
        const waiting = this.#pending.splice(0);
        this.#draw();
        for (const resolve of waiting) resolve();
      });
    }
    return new Promise((resolve) => this.#pending.push(resolve));
  }

  #toRun(y, x) {
    const { clientHeight, clientWidth } = this.canvas;
    return { y: this.#centre.y + (y - clientHeight / 2) / this.#zoom, x: this.#centre.x + (x - clientWidth / 2) / this.#zoom };
  }

  #pan(dy, dx) {
    this.#centre = { y: this.#centre.y + dy / this.#zoom, x: this.#centre.x + dx / this.#zoom };
    this.following = false;
    this.redraw();
  }

  #zoomBy(factor, y, x) {
    const before = this.#toRun(y, x);
    this.#zoom = Math.min(64, Math.max(0.005, this.#zoom * factor));
    const after = this.#toRun(y, x);
    this.#pan((before.y - after.y) * this.#zoom, (before.x - after.x) * this.#zoom);
  }

  #pick(screenY, screenX) {
    const at = this.#toRun(screenY, screenX);
    for (const field of this.source.fields.values()) {
      const y = Math.floor(at.y - field.top), x = Math.floor(at.x - field.left);
      if (y >= 0 && x >= 0 && y < field.height && x < field.width) return this.source.picked(field, y, x);
    }
  }

  #draw() {
    const { canvas } = this, { clientWidth: width, clientHeight: height } = canvas, { style } = this.source;
    const fields = [...this.source.fields.values()], ratio = devicePixelRatio;
    if (canvas.width !== Math.round(width * ratio) || canvas.height !== Math.round(height * ratio)) {
      Object.assign(canvas, { width: Math.round(width * ratio), height: Math.round(height * ratio) });
    }
    const context = canvas.getContext("2d");
    context.resetTransform();
    context.clearRect(0, 0, canvas.width, canvas.height);
    this.scale.hidden = !fields.length;
    if (!fields.length) return;
    if (this.following) {
      const shown = this.focus ? [this.focus] : fields;
      const top = Math.min(...shown.map((f) => f.top)), bottom = Math.max(...shown.map((f) => f.top + f.height));
      const left = Math.min(...shown.map((f) => f.left)), right = Math.max(...shown.map((f) => f.left + f.width));
      this.#centre = { y: (top + bottom) / 2, x: (left + right) / 2 };
      this.#zoom = Math.min(height / (bottom - top), width / (right - left));
    }
    const zoom = this.#zoom, from = this.#toRun(0, 0), to = this.#toRun(height, width), step = zoom * ratio;
    context.setTransform(step, 0, 0, step, -from.x * step, -from.y * step);
    context.imageSmoothingEnabled = step < 1;
    context.strokeStyle = "#fff";
    context.lineWidth = 1.2 / zoom;
    const ring = (y, x, radius) => {
      context.moveTo(x + 0.5 + radius / zoom, y + 0.5);
      context.arc(x + 0.5, y + 0.5, radius / zoom, 0, 2 * Math.PI);
    };
    context.beginPath();
    for (const field of fields.reverse()) {
      const { top, left } = field;
      if (top > to.y || left > to.x || top + field.height < from.y || left + field.width < from.x) continue;
      if (field.width * zoom > 100) this.source.needsImage(field);
      context.globalAlpha = 1;
      if (field.image) context.drawImage(field.image, left, top);
      context.globalAlpha = style.opacity;
      context.drawImage(field.canvas, left, top);
      const next = style.suggested ? field.latest.suggested : [];
      for (let i = 0; i < next.length; i += 2) ring(top + next[i], left + next[i + 1], 3);
    }
    if (this.marker) ring(this.marker.y, this.marker.x, 9);
    if (canvas.matches(":focus-visible")) ring(this.#centre.y - 0.5, this.#centre.x - 0.5, 5);
    context.globalAlpha = 1;
    context.stroke();
    const pixelUm = fields[0].latest.pixel_um;
    const shown = (pixelUm || 1) / zoom, decade = 10 ** Math.floor(Math.log10(130 * shown));
    const length = +[5, 2, 1].map((n) => n * decade).find((each) => each <= 130 * shown).toPrecision(1);
    this.scale.firstChild.style.width = `${length / shown}px`;
    this.scale.firstChild.textContent = !pixelUm ? `${length} px` : length >= 1000 ? `${length / 1000} mm` : `${length} µm`;
  }
}
