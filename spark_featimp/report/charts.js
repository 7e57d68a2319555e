// For each kind of chart in charts.py, dots.py and features.py, its plotly traces and layout.

const COLORS = DATA.colors;
const SHADES = COLORS.lowToHigh.map((color, i, all) => [i / (all.length - 1), color]);

// plotly reads a subset of HTML in all text.
const literal = (text) => String(text)
  .replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;").replaceAll("\n", "<br>");
const wrapped = (text, width) => literal(
  text.length > width ? text.replace(new RegExp(`(.{1,${width}})(?: +|$)`, "g"), "$1\n").trim() : text,
);
const digits = (value) => (value === null ? "" : Number(value.toPrecision(4)).toString());
const indices = (list) => list.map((_, i) => i);
const shift = (i) => ((i * 0.618) % 1) * 0.6 - 0.3;

function axisOf(title, width, more) {
  return {
    title: { text: wrapped(title, width), standoff: 8, font: { size: 12 } }, automargin: true, gridcolor: "#eceff3",
    zerolinecolor: "#9aa0a6", exponentformat: "e", minexponent: 7, ...more,
  };
}

function featureAxis({ title, ticks, labels }, width = 60) {
  const given = ticks && { tickvals: ticks, ticktext: labels.map(literal), showgrid: false };
  const tickfont = { size: ticks?.length > 14 ? 9 : 12 };
  return axisOf(title, width, { zeroline: false, tickfont, ...given });
}

// Rows lie at 0, 1, 2 and so on, since plotly would merge or convert names that it took as values.
function rowAxis(labels) {
  return {
    tickvals: indices(labels), ticktext: labels.map(literal), range: [labels.length - 0.4, -0.6],
    automargin: true, showgrid: false, zeroline: false, ticks: "outside", tickcolor: "white",
  };
}

function colorbar(title, more) {
  return { title: { text: wrapped(title, 40), side: "right" }, thickness: 10, outlinewidth: 0, ...more };
}

// Rows without a shade are grey, in a trace of their own.
function shadedDots(x, y, shades, bar) {
  return [false, true].map((hasShade) => {
    const pick = (list) => list.filter((_, i) => (shades[i] !== null) === hasShade);
    const color = hasShade
      ? { color: pick(shades), colorscale: SHADES, cmin: 0, cmax: 1, colorbar: bar }
      : { color: COLORS.neutral };
    return dots(pick(x), pick(y), color);
  });
}

function dots(x, y, marker, more) {
  return { x, y, mode: "markers", marker: { size: 5, opacity: 0.8, ...marker }, hoverinfo: "x+y", ...more };
}

const FIGURES = {
  bars(chart) {
    const traces = chart.series.map(([name, x], i) => ({
      type: "bar", orientation: "h", name: literal(name), x, y: indices(x),
      marker: { color: COLORS.series[i] },
      error_x: {
        visible: !!chart.whiskers, symmetric: false, arrayminus: chart.whiskers?.[0], array: chart.whiskers?.[1],
        color: "#333", thickness: 1, width: 2,
      },
      hoverinfo: "text",
      hovertext: x.map((value, row) => literal(
        `${chart.names[row]}\n${name}: ${chart.isShare ? digits(100 * value) + "%" : digits(value)}`,
      )),
    }));
    const abreast = chart.isStacked ? 1 : traces.length;
    const lines = chart.labels.some((label) => label.includes("\n")) ? 32 : 0;
    return [traces, {
      height: 110 + 30 * (traces.length > 1) + chart.labels.length * Math.max(13 + 9 * abreast, lines),
      barmode: chart.isStacked ? "stack" : "group", showlegend: traces.length > 1 || !!chart.legend,
      legend: { ...LEGEND, traceorder: "normal", title: { text: literal(chart.legend ?? "") } },
      xaxis: axisOf(chart.unit, chart.labels.some((label) => label.length > 20) ? 34 : 50, chart.isShare && { tickformat: "~%" }),
      yaxis: rowAxis(chart.labels),
    }];
  },

  beeswarm(chart) {
    const y = chart.offsets.flatMap((offsets, row) => offsets.map((offset) => row + offset));
    const bar = colorbar("feature value", { tickvals: [0, 1], ticktext: ["low", "high"] });
    const traces = shadedDots(chart.x.flat(), y, chart.shades.flat(), bar);
    return [traces.map((trace) => ({ ...trace, hoverinfo: "x" })), {
      height: 90 + 34 * chart.labels.length, xaxis: axisOf(chart.unit, 90), yaxis: rowAxis(chart.labels),
    }];
  },

  heatmap(chart) {
    const [rows, columns] = chart.empty;
    const hovertext = chart.mean.map((line, row) => line.map((value, column) => literal(
      `${chart.x.labels[column]}, ${chart.y.labels[row]}: ${digits(value)}`,
    )));
    const extent = ({ title, ticks, labels }) => {
      // Numbers can do with every other label, while each category needs its own.
      const isDense = labels.length > 12 && !isNaN(labels[0]);
      const thinned = (list) => list.filter((_, i) => !isDense || (list.length - i) % 2);
      const axis = featureAxis({ title, ticks: thinned(ticks), labels: thinned(labels) }, 40);
      return { ...axis, range: [-0.5, ticks.length - 0.5] };
    };
    return [[
      { type: "heatmap", z: chart.mean, colorscale: "Viridis", colorbar: colorbar(chart.unit), hovertext, hoverinfo: "text" },
      dots(columns, rows, { symbol: "x-thin", size: 4, line: { color: "white", width: 1 } }, { hoverinfo: "skip" }),
    ], { height: 430, xaxis: extent(chart.x), yaxis: extent(chart.y) }];
  },

  curve({ axis, x, nJoined, slot, histogram, mean, ice, limits, unit }) {
    const joined = (list) => list.slice(0, nJoined);
    const apart = (list) => list.slice(nJoined);
    const [color, faint] = [COLORS.series[0], { opacity: 0.45, hoverinfo: "skip" }];
    const [centers, width, heights] = histogram;
    return [[
      {
        x: ice.flatMap(() => [...joined(x), null]), y: ice.flatMap((row) => [...joined(row), null]),
        mode: "lines", line: { color: COLORS.series[4], width: 0.8 }, ...faint,
      },
      dots(
        ice.flatMap((_, i) => apart(x).map((at) => at + slot * shift(i))), ice.flatMap(apart),
        { color: COLORS.series[4], size: 3.5 }, faint,
      ),
      dots(joined(x), joined(mean), { color, opacity: 1 }, { mode: "lines+markers", line: { color, width: 2.5 } }),
      dots(apart(x), apart(mean), { color, opacity: 1, symbol: "diamond", size: 9 }),
      { type: "bar", x: centers, y: heights, width, yaxis: "y2", marker: { color: "#c3c8ce" }, hoverinfo: "skip" },
    ], {
      xaxis: { ...featureAxis(axis), anchor: "y2" },
      yaxis: axisOf(unit, 34, { domain: [0.16, 1], zeroline: false, range: limits?.slice() }),
      yaxis2: { domain: [0, 0.13], visible: false, fixedrange: true },
    }];
  },

  scatter({ axis, x, y, unit, partner, shades, labels, ticks, colors }) {
    const layout = { xaxis: featureAxis(axis), yaxis: axisOf(unit, 34) };
    if (partner === undefined) return [[dots(x, y, { color: COLORS.series[0] })], layout];
    if (!colors) {
      const bar = colorbar(partner, { tickvals: ticks, ticktext: labels.map(literal) });
      return [shadedDots(x, y, shades, bar), layout];
    }
    const traces = labels.map((label, level) => {
      const pick = (list) => list.filter((_, i) => shades[i] === level);
      return dots(pick(x), pick(y), { color: colors[level] }, { name: literal(label), legendrank: level + 1 });
    });
    const legend = { ...LEGEND, title: { text: literal(partner), side: "top" }, itemsizing: "constant" };
    return [traces.reverse(), { ...layout, showlegend: true, legend }];
  },

  waterfall({ labels, effects, starts, texts, marks, unit }) {
    const ends = [...starts, marks[1]];
    const [low, high] = [Math.min(...ends), Math.max(...ends)];
    const margin = 0.1 * (high - low) || 1;
    return [[{
      type: "bar", orientation: "h", x: effects, base: starts, y: indices(effects), text: texts,
      textposition: "outside", cliponaxis: false, hoverinfo: "skip",
      marker: { color: effects.map((effect) => (effect > 0 ? COLORS.raises : COLORS.lowers)) },
    }], {
      height: 120 + 30 * labels.length, margin: { ...MARGIN, t: 28 },
      yaxis: { ...rowAxis(labels), range: [labels.length + 0.3, -0.6] },
      xaxis: axisOf(unit, 90, { zeroline: false, range: [low - margin, high + margin] }),
      shapes: marks.map((x) => ({
        type: "line", x0: x, x1: x, y0: 0, y1: 1, yref: "paper", layer: "below",
        line: { color: COLORS.neutral, width: 1, dash: "dash" },
      })),
      annotations: marks.map((x, i) => ({
        x, y: i, yref: "paper", yanchor: "bottom", showarrow: false,
        text: i ? "prediction" : "base", bgcolor: "white",
      })),
    }];
  },
};

const MARGIN = { l: 10, r: 14, t: 12, b: 10 };
const LEGEND = { orientation: "h", x: 0, y: 1, yanchor: "bottom" };

function drawChart(place, chart) {
  if (chart.kind === "force") return drawForce(place, chart.data);
  const [traces, layout] = FIGURES[chart.kind](chart);
  const font = { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#1f2933" };
  const shared = { height: 350, margin: MARGIN, showlegend: false, hovermode: "closest", font };
  // A responsive chart takes its element's height.
  place.style.height = `${layout.height ?? shared.height}px`;
  return Plotly.newPlot(place, traces, { ...shared, ...layout }, {
    responsive: true, displaylogo: false, modeBarButtons: [["toImage", "resetScale2d"]],
  });
}
