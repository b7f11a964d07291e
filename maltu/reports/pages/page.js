// A report's only script, which its Content-Security-Policy allows by hash. It selects the first of
// the browser's preferred languages that the page has.
const inputs = navigator.languages.map((tag) => document.getElementById(`in-${tag.split("-")[0]}`));
const preferredInput = inputs.find(Boolean);
if (preferredInput) preferredInput.checked = true;
