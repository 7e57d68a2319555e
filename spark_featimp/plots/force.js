// Draws the output of plots/force.py with shap's components, which set all labels as text.

function drawForce(place, data) {
  clearForce(place);
  const box = place.appendChild(document.createElement("div"));
  const shared = {
    featureNames: data.names, baseValue: data.base, link: data.link, outNames: [data.unit],
    plot_cmap: data.colors,
  };
  const element = data.rows
    ? SHAP.React.createElement(SHAP.AdditiveForceArrayVisualizer, {
      ...shared, explanations: stackedRows(box, data),
    })
    : SHAP.React.createElement(SHAP.AdditiveForceVisualizer, {
      ...shared, labelMargin: 20, features: { ...data.effects.map((effect) => ({ effect })) },
    });
  // Some versions of shap, such as 0.47, bundle React's `createRoot` without its `render`.
  if (SHAP.ReactDom.render) place.forceRoot = SHAP.ReactDom.render(element, box);
  else (place.forceRoot = SHAP.ReactDom.createRoot(box)).render(element);
}

function clearForce(place) {
  const drawing = place.querySelector("svg");
  // shap's render returns a root from React 18 on. An unmounted plot stops listening for resizes.
  if (place.forceRoot?.unmount) place.forceRoot.unmount();
  else if (place.firstChild) SHAP.ReactDom.unmountComponentAtNode?.(place.firstChild);
  place.forceRoot = null;
  place.replaceChildren();
  // A redraw that shap has already scheduled still measures the drawing's parent.
  if (drawing && !drawing.parentNode) {
    Object.defineProperty(document.createElement("div"), "offsetWidth", { value: 800 }).append(drawing);
  }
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
