// The way back from a report to the comparison that it was opened from, which may lie anywhere.

for (const link of document.querySelectorAll("a.report")) link.search = new URLSearchParams({ from: location.pathname });

const cameFrom = new URLSearchParams(location.search).get("from"), back = document.querySelector("a.back");
if (back?.hidden && cameFrom?.startsWith("/")) {
  // Only the path is replaced, so the link cannot lead to another host.
  Object.assign(back, { href: location.href, pathname: cameFrom, search: "", hash: "", hidden: false });
}
