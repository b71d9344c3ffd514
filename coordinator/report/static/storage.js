// Choices that outlive a reload. A notebook's frame has no storage, and there they last as long as the page.

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

export const recall = (name) => withStorage((storage) => storage.getItem(`rayflame-${name}`));
export const remember = (name, text) => withStorage((storage) => storage.setItem(`rayflame-${name}`, text));
