// Draws the output of plots/force.py with shap's components, which set all labels as text.

function drawForce(place, data) {
  clearForce(place);
  const box = place.appendChild(document.createElement("div"));
  const shared = {
    featureNames: data.names, baseValue: data.base, link: data.link, outNames: [data.unit],
    plot_cmap: data.colors,
  };
  const [Plot, own] = data.rows
    ? [SHAP.AdditiveForceArrayVisualizer, { explanations: stackedRows(box, data) }]
    : [SHAP.AdditiveForceVisualizer, {
      labelMargin: 20, features: { ...data.effects.map((effect) => ({ effect })) },
    }];
  place.force = new Plot();
  place.force.props = { ...Plot.defaultProps, ...shared, ...own };
  mount(place.force.render(), box);
  place.force.componentDidMount();
}

// The components render a few empty elements once, and then draw with d3. They are mounted here
// because some versions of shap, such as 0.47, bundle React without a renderer.
function mount(element, parent) {
  const { type, props } = element;
  const node = parent.appendChild(type === "svg" || parent instanceof SVGElement
    ? document.createElementNS("http://www.w3.org/2000/svg", type)
    : document.createElement(type));
  Object.assign(node.style, props.style);
  if (props.className) node.setAttribute("class", props.className);
  if (props.dangerouslySetInnerHTML) node.textContent = props.dangerouslySetInnerHTML.__html;
  for (const child of [props.children ?? []].flat()) mount(child, node);
  (props.ref ?? element.ref)?.(node);
}

function clearForce(place) {
  if (place.force) {
    place.force.componentWillUnmount();
    place.force.draw = () => {}; // one that is already scheduled would wait for ever for a width
  }
  place.force = null;
  place.replaceChildren();
}

function stackedRows(box, data) {
  // shap would show the category "007" as 7; a zero-width space keeps it text.
  const shown = (value) => (typeof value === "string" && !isNaN(value) ? value + "\u200b" : value);
  const all = data.rows.map((effects, row) => ({
    outValue: effects.reduce((sum, effect) => sum + effect, data.base),
    simIndex: data.similarity[row],
    features: {
      ...effects.map((effect, i) => ({ effect, value: shown(data.values[i]?.[row] ?? null) })),
    },
  }));
  const rows = [...all];

  // shap cannot order rows by a category or a constant.
  const canOrder = (values) => new Set(values.filter((v) => typeof v === "number")).size > 1;
  const unordered = new Set(data.names.filter((_, i) => !canOrder(data.values[i] ?? [])));
  new MutationObserver(() => {
    for (const option of box.querySelectorAll(".additive-force-array-xlabel option")) {
      option.disabled = unordered.has(option.value);
    }
  }).observe(box, { childList: true, subtree: true });

  // It would also count a missing value as the largest, so those rows leave before it redraws.
  box.addEventListener("change", ({ target }) => {
    if (!target.matches(".additive-force-array-xlabel")) return;
    const values = data.values[data.names.indexOf(target.value)];
    rows.splice(0, rows.length, ...all.filter((_, row) => !values || values[row] !== null));
  }, true);
  return rows;
}
