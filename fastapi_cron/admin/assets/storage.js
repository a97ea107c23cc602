// A browser that blocks site data throws at any use of its storage. A value then lasts only as long as the page.

export function remembering(use) {
  try {
    return use();
  } catch {}
}
