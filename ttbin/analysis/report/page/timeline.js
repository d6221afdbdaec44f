// L1, DRAM and time for each op in the order of running. Where ops share a pixel, the largest shows.

const MARGIN = { left: 132, right: 16, top: 12, bottom: 22, between: 10 };

class Timeline extends Surface {
  constructor() {
    super("timeline");
    this.range = [0, Math.max(running.length, 1)];
    const memory = (key, title, color) => {
      const { peak, capacity } = content.memory[key];
      // A chip that is nearly empty would make a flat line.
      const top = peak > capacity / 4 ? Math.max(peak, capacity) : peak || 1;
      return { title, note: `peak ${formatBytes(peak)}`, top, capacity, value: (op) => op[key], color: () => color };
    };
    const slowest = largest(
      running.map((op) => op.ns),
      1,
    );
    this.lanes = [
      memory("l1", "L1 per core", "accent"),
      memory("dram", "DRAM per bank", "DRAM"),
      {
        title: "Time (√ scale)",
        note: `longest ${formatTime(slowest)}`,
        top: slowest ** 0.5,
        value: (op) => op.ns ** 0.5,
        color: (op) => op.bound ?? "line",
      },
    ];
    this.listen();
  }

  listen() {
    const on = (name, handler) => this.canvas.addEventListener(name, handler, { passive: false });
    on("pointermove", (event) => {
      const op = this.opAt(event);
      this.canvas.style.cursor = op ? "pointer" : "";
      showTip(
        event,
        op && [
          op.label,
          op.where,
          `L1 ${formatBytes(op.l1)}, DRAM ${formatBytes(op.dram)}`,
          op.ns && `${formatTime(op.ns)} predicted, bound by ${op.bound}`,
        ],
      );
    });
    on("click", (event) => this.opAt(event) && select(this.opAt(event), true));
    on("dblclick", () => this.show(0, running.length));
    on("wheel", (event) => {
      event.preventDefault();
      const [first, last] = this.range;
      const at = clamp(this.positionAt(event.offsetX), first, last);
      const count = clamp(
        (last - first) * 2 ** clamp(event.deltaY / 300, -0.5, 0.5),
        Math.min(20, running.length),
        running.length,
      );
      this.show(at - ((at - first) * count) / (last - first) + (event.deltaX * count) / this.plotWidth, count);
    });
  }

  show(first, count) {
    first = clamp(first, 0, running.length - count);
    this.range = [first, first + Math.max(count, 1)];
    this.repaint();
  }

  get plotWidth() {
    return Math.max(this.width - MARGIN.left - MARGIN.right, 1);
  }

  get laneHeight() {
    return (this.height - MARGIN.top - MARGIN.bottom + MARGIN.between) / this.lanes.length;
  }

  positionAt(x) {
    return this.range[0] + ((x - MARGIN.left) / this.plotWidth) * (this.range[1] - this.range[0]);
  }

  xOf(position) {
    return MARGIN.left + ((position - this.range[0]) / (this.range[1] - this.range[0])) * this.plotWidth;
  }

  highestBetween(lane, x0, x1) {
    const first = Math.floor(this.positionAt(x0));
    const ops = first < 0 ? [] : running.slice(first, Math.max(Math.floor(this.positionAt(x1)), first + 1));
    return ops.reduce((best, op) => (lane.value(op) > lane.value(best) ? op : best), ops[0]);
  }

  opAt({ offsetX, offsetY }) {
    const lane = this.lanes[clamp(Math.floor((offsetY - MARGIN.top) / this.laneHeight), 0, this.lanes.length - 1)];
    return offsetX < MARGIN.left
      ? undefined
      : this.highestBetween(lane, Math.max(offsetX - 2, MARGIN.left), offsetX + 2);
  }

  paint() {
    const pen = this.pen;
    this.lanes.forEach((lane, number) =>
      this.paintLane(lane, MARGIN.top + number * this.laneHeight, this.laneHeight - MARGIN.between),
    );
    const [first, last] = this.range.map(Math.round);
    const baseline = this.height - 7;
    this.text(`step ${first + 1}`, MARGIN.left, baseline, "dim");
    this.text(`step ${last}`, this.width - MARGIN.right, baseline, "dim", "11px", "right");
    if (this.plotWidth > 560)
      this.text(
        "The first run, op by op; pale ops run only then. Scroll to zoom.",
        MARGIN.left + this.plotWidth / 2,
        baseline,
        "dim",
        "11px",
        "center",
      );
    const x = this.xOf(state.selected?.position + 0.5);
    pen.fillStyle = this.color("ink");
    if (x >= MARGIN.left) pen.fillRect(Math.round(x), MARGIN.top - 4, 1, this.height - MARGIN.top - MARGIN.bottom + 8);
  }

  paintLane(lane, top, height) {
    const pen = this.pen;
    const bottom = top + height;
    this.text(lane.title, 16, top + height / 2 - 2, "ink", "600 12px");
    this.text(lane.note, 16, top + height / 2 + 13, "dim");
    pen.fillStyle = this.color("page");
    pen.fillRect(MARGIN.left, top, this.plotWidth, height);
    for (let x = MARGIN.left; x < MARGIN.left + this.plotWidth; x++) {
      const op = this.highestBetween(lane, x, x + 1);
      if (!op || !lane.value(op)) continue;
      const size = Math.max((height * lane.value(op)) / lane.top, 1);
      const overflows = lane.capacity && (op.overflow || lane.value(op) > lane.capacity);
      Object.assign(pen, {
        fillStyle: this.color(overflows ? "bad" : lane.color(op)),
        globalAlpha: op.once ? 0.35 : 0.9,
      });
      pen.fillRect(x, bottom - size, 1, size);
    }
    pen.globalAlpha = 1;
    if (lane.capacity <= lane.top) {
      const y = bottom - (height * lane.capacity) / lane.top;
      pen.fillStyle = this.color("bad");
      for (let x = MARGIN.left; x < MARGIN.left + this.plotWidth - 4; x += 8) pen.fillRect(x, y, 4, 1);
      this.text("capacity", MARGIN.left + 4, y + 11, "bad", "10px");
    }
  }
}
