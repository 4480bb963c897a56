import { get, url } from "../api.js";
import { h } from "../dom.js";
import { card, empty, heading, historyList, link, pager } from "../ui.js";

export default async function (page) {
  const list = h("div");
  let before;
  const more = await pager(async () => {
    const found = await get(url`/history${{ before }}`);
    before = found.history.at(-1)?.id;
    list.append(historyList(page, found.history));
    return [found.history.length, found.more];
  });
  return [
    heading("History", "Who decided what. These decisions outrank the computer's, and outlast any new model."),
    before ? card("", list, more) : empty("Nobody has decided anything yet", "Matches, names and corrections are listed here, and can be undone.",
      page.can("reviewer") && link("Review matches", "#/review", "primary")),
  ];
}
