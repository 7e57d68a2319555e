// The page's behaviour: the class menu, the feature list with its search, and the row menu.

const PAGE_SIZE = 25;
const OPEN_AT_FIRST = 3;
const byId = (id) => document.getElementById(id);
const outputNumber = () => Math.max(byId("output").selectedIndex, 0);

function add(parent, tag, className = "", text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

function showCharts(parent, charts) {
  for (const place of parent.querySelectorAll(".plot")) {
    if (place.classList.contains("force")) clearForce(place);
    else Plotly.purge(place);
  }
  parent.replaceChildren();
  const places = charts.map((chart) => {
    const figure = add(parent, "figure");
    const caption = add(figure, "figcaption");
    add(caption, "h3", "", chart.title);
    add(caption, "p", "note", chart.reading);
    return add(figure, "div", `plot ${chart.kind}`);
  });
  places.forEach((place, i) => drawChart(place, charts[i]));
}

function dependenceChart({ pdp, ice: iceByOutput }, output) {
  const isCentered = byId("centered").checked;
  const shown = (curve) => (isCentered ? curve.map((value) => value - curve[0]) : curve);
  const ice = (iceByOutput?.[output]?.curves ?? []).map(shown);
  const unit = pdp.units[output];
  return {
    ...pdp, kind: "curve", title: "Partial dependence", mean: shown(pdp.means[output]), ice,
    limits: iceByOutput?.[output]?.limits[Number(isCentered)],
    unit: isCentered && !unit.startsWith("change in") ? `change in ${unit}` : unit,
    reading: "Dark blue is the mean prediction when every row is given this value. "
      + (ice.length ? `Light blue is ${ice.length} single rows. ` : "")
      + (isCentered ? "All are shown as changes from the first value. " : "")
      + "Grey shows where the data lies.",
  };
}

function featureCharts(feature) {
  const output = outputNumber();
  const { pdp, scatter, ale } = feature;
  return [
    pdp && dependenceChart(feature, output),
    scatter && {
      ...scatter, ...scatter.dots[output], kind: "scatter", title: "SHAP values",
      reading: scatter.reading
        + (scatter.dots[output].partner ? " Colour is the feature that seems to interact most with this one." : ""),
    },
    ale && {
      ...ale, kind: "curve", title: "Accumulated local effects", mean: ale.means[output], ice: [],
      unit: ale.units[output],
      reading: "How the prediction changes along the feature, from small moves of real rows. "
        + "Trust it over partial dependence when features are correlated.",
    },
  ].filter(Boolean);
}

function addFeature(feature, number) {
  const section = add(byId("features"), "details", "feature");
  const summary = add(section, "summary");
  add(summary, "span", "name", feature.name);
  if (feature.prune) add(summary, "span", "tag", "could be pruned");
  DATA.methods.forEach((method, i) => {
    const [rank, share] = [feature.ranks[i], (100 * feature.shares[i]).toFixed(1)];
    add(summary, "span", "rank note", rank === null ? "" : `${method} #${rank} · ${share}%`);
  });
  const body = add(section, "div", "charts");
  // Charts are drawn only while their section is open, so that long lists stay quick.
  const draw = () => {
    const charts = section.open ? featureCharts(feature) : [];
    showCharts(body, charts);
    if (!charts.length) add(body, "p", "note", "This report has no charts of this feature.");
  };
  section.addEventListener("toggle", draw);
  section.open = number < OPEN_AT_FIRST && featureCharts(feature).length > 0;
  return { name: folded(feature.name), section, draw };
}

const folded = (text) => text.normalize("NFC").toLowerCase();
const features = DATA.features.map(addFeature);
const redrawFeatures = () => features.filter(({ section }) => section.open).forEach(({ draw }) => draw());
let mostShown = PAGE_SIZE;

function showMatches() {
  const wanted = folded(byId("search").value.trim());
  const matches = features.filter(({ name }) => name.includes(wanted));
  const shown = new Set(matches.slice(0, mostShown));
  for (const feature of features) feature.section.hidden = !shown.has(feature);
  if (wanted && matches.length === 1) matches[0].section.open = true;
  byId("more").hidden = matches.length <= mostShown;
  byId("found").textContent = `Showing ${shown.size} of ${features.length} features`;
  // A chart that was drawn while hidden did not know its width.
  for (const plot of document.querySelectorAll(".feature[open]:not([hidden]) .js-plotly-plot")) {
    Plotly.Plots.resize(plot);
  }
}

function showRow() {
  showCharts(byId("rows"), DATA.outputs[outputNumber()]?.rows[byId("row").selectedIndex] ?? []);
}

function showOutput() {
  const output = DATA.outputs[outputNumber()];
  if (!output) return;
  for (const id of ["beeswarm", "interactions", "stacked"]) showCharts(byId(id), output[id]);
  byId("row").replaceChildren(...output.rows.map(([waterfall]) => new Option(waterfall.choice)));
  showRow();
}

byId("output").addEventListener("change", showOutput);
byId("output").addEventListener("change", redrawFeatures);
byId("centered").addEventListener("change", redrawFeatures);
byId("row").addEventListener("change", showRow);
byId("search").addEventListener("input", showMatches);
byId("more").addEventListener("click", () => {
  mostShown += 4 * PAGE_SIZE;
  showMatches();
});

if (DATA.overview.length) showCharts(byId("overview"), DATA.overview);
showCharts(byId("importance"), DATA.importance);
showOutput();
showMatches();
