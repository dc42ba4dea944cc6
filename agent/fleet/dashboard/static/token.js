// Asks for the token, and then shows the page that the address names.

async function offer(text) {
  const token = text.trim().replace(/^.*[?&]token=|#.*$/g, ""); // a whole address will do
  const answer = await fetch(`./?token=${encodeURIComponent(token)}`).catch(() => null);
  if (answer?.ok) {
    history.replaceState(null, "", location.pathname + location.hash);
    return location.reload();
  }
  document.getElementById("wrong").textContent = answer ? "That is not the token." : "The dashboard does not answer.";
}

document.querySelector("form").onsubmit = (event) => {
  event.preventDefault();
  offer(document.getElementById("token").value);
};
