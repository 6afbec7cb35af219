// Starts a page: the viewer alone, or a report whose cases open in a dialog.

const root = document.querySelector(".viewer"), dialog = document.querySelector("dialog");

function openPassage(number) {
  root.viewer = new Viewer(root, JSON.parse(document.getElementById(`passage-${number}`).textContent));
  root.querySelector(".text").focus({preventScroll: true});
}

function openCase({command, passage}) {
  dialog.querySelector("code").textContent = command;
  dialog.showModal();
  openPassage(passage);
  dialog.scrollTop = 0;
}

// The keys work wherever the focus is.
document.addEventListener("keydown", event => {
  if (!dialog || dialog.open) root.viewer.press(event);
});

if (dialog) {
  // An open case has an entry in the history, so that going back closes it.
  for (const button of document.querySelectorAll("[data-passage]")) {
    button.closest("tr").onclick = () => {
      history.scrollRestoration = "manual";  // or going back would jump to the last link's target
      history.pushState({...button.dataset}, "");
      openCase(history.state);
    };
  }
  addEventListener("popstate", () => {
    if (history.state) return openCase(history.state);
    dialog.close();
    setTimeout(() => { history.scrollRestoration = "auto"; });
  });
  dialog.onclose = () => history.state && !dialog.open && history.back();
  dialog.querySelector(".close").onclick = () => dialog.close();
  const contents = document.querySelector("nav");
  contents.onclick = event => {
    if (event.target.closest("a")) contents.togglePopover(false);
  };
} else {
  openPassage(0);
}
