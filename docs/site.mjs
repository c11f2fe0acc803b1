// A Jupyter Book plugin, so that pages written for GitHub and JupyterLab read the same on the site.
import path from "node:path";

const WIDGET_CALL = /^(explore|PhotoPanel)\(/m;
const WIDGET_NOTE = "This cell is interactive. To use it, run the notebook in JupyterLab or Colab.";

const getText = (node) => node.value ?? (node.children ?? []).map(getText).join("");

const toGithubAnchor = (heading) =>
  getText(heading).toLowerCase().replace(/[^\p{L}\p{N} _-]/gu, "").replaceAll(" ", "-");

// stamp.py points a notebook's links at Colab and GitHub. On the site, they must be internal.
function restoreRelativeLinks(_options, { selectAll }) {
  return (tree) => {
    const links = selectAll("link", tree);
    const badge = links.find((link) => link.children[0]?.alt === "Open in Colab");
    if (!badge) return;
    badge.children = [{ type: "text", value: "Open in Colab" }]; // its image is an external file
    const [, colab, revision] = badge.url.match(/^(.+?\/github\/)(.+\/)notebooks\//);
    const baseUrls = [colab + revision, `https://github.com/${revision}`];
    for (const link of links.filter((link) => link !== badge)) {
      const baseUrl = baseUrls.find((url) => link.url.startsWith(url));
      if (baseUrl) link.url = `../${link.url.slice(baseUrl.length)}`;
    }
  };
}

// Jupyter Book resolves usage.md#limits to the first page that has such a heading.
// Prefix each heading's identifier, and each link to one, with the page's path.
function qualifyHeadingLinks(_options, { selectAll }) {
  const qualify = (page, anchor) => `${path.relative(".", page)}:${anchor}`.toLowerCase();
  return (tree, file) => {
    for (const heading of selectAll("heading", tree)) {
      heading.identifier = qualify(file.path, toGithubAnchor(heading));
    }
    for (const link of selectAll("link", tree)) {
      const [, page, anchor] = link.url.match(/^([^:#]+\.(?:md|ipynb))?#(.+)$/) ?? [];
      if (!anchor) continue;
      const target = page ? path.join(path.dirname(file.path), page) : file.path;
      link.url = `#${qualify(target, anchor)}`;
    }
  };
}

// Inside <details>, a formula is left as raw TeX. Plugins run after the typesetter, so run it again.
function typesetCollapsedFormulas(_options, { selectAll }) {
  const [typesetter, options] = this.attachers.find(([plugin]) => plugin.name === "mathPlugin");
  const types = { "math-inline": "inlineMath", "math-display": "math" };
  return (tree, file) => {
    const formulas = selectAll("span, div", tree).filter((node) => node.class in types);
    for (const node of formulas) {
      Object.assign(node, { type: types[node.class], value: getText(node) });
      delete node.class;
      delete node.children;
    }
    typesetter(options)({ type: "root", children: formulas }, file);
  };
}

// The theme clips a formula to its box, which cuts off an overbar in a numerator.
function padFormulas(_options, { selectAll }) {
  return (tree) => {
    for (const formula of selectAll("math", tree)) {
      formula.html &&= `<div style="padding: 0.2em 0">${formula.html}</div>`;
    }
  };
}

// Hide the setup cell, and explain why a widget's cell has no output.
function annotateCodeCells(_options, { selectAll }) {
  const createNote = () => ({
    type: "paragraph",
    children: [{ type: "emphasis", children: [{ type: "text", value: WIDGET_NOTE }] }],
  });
  return (tree) => {
    for (const cell of selectAll("block[kind=notebook-code]", tree)) {
      if (cell.data?.tags?.includes("setup")) cell.visibility = "remove";
      if (WIDGET_CALL.test(cell.children[0].value)) cell.children.push(createNote());
    }
  };
}

const plugins = [
  restoreRelativeLinks,
  qualifyHeadingLinks,
  typesetCollapsedFormulas,
  padFormulas,
  annotateCodeCells,
];

export default {
  name: "GitHub's Markdown",
  transforms: plugins.map((plugin) => ({
    name: plugin.name,
    stage: "document",
    plugin,
  })),
};
