// The search reads "-word" as "without this word", and so would never find a flag.
const query = document.querySelector("input[name=query]");
query.addEventListener("input", () => {
  const words = query.value.replace(/(^|\s)-+(?=\w)/g, "$1");
  if (words !== query.value) query.value = words;
});
