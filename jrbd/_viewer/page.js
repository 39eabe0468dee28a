// Mends two habits of the page's number boxes: Enter does nothing, and a box that is emptied stays blank.
if (!window.jrbd) {
  window.jrbd = true;
  const isNumberBox = (element) => element.matches?.(".mantine-NumberInput-input");
  const setValue = Object.getOwnPropertyDescriptor(HTMLInputElement.prototype, "value").set;
  const lastNumbers = new WeakMap();

  const remember = ({ target }) => {
    if (isNumberBox(target) && Number.isFinite(parseFloat(target.value))) lastNumbers.set(target, target.value);
  };
  window.addEventListener("focusin", remember, true);
  window.addEventListener("input", remember, true);

  // Leaving a box is what brings its number within its limits.
  const leaveOnEnter = ({ key, target }) => key === "Enter" && isNumberBox(target) && target.blur();
  window.addEventListener("keydown", leaveOnEnter, true);

  const refill = ({ target }) => {
    if (!isNumberBox(target) || Number.isFinite(parseFloat(target.value))) return;
    const slider = target.closest(".mantine-Flex-root").querySelector("[role=slider]");
    setValue.call(target, slider?.ariaValueNow ?? lastNumbers.get(target)); // React ignores a plain assignment.
    target.dispatchEvent(new Event("input", { bubbles: true }));
  };
  window.addEventListener("focusout", refill, true);
}
