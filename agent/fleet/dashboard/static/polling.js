// An answer from the dashboard's server that is asked for again as it ages.

import { age, now } from "./clock.js";
import { request } from "./connection.js";

export class Polled {
  #question = {};

  constructor(seconds) {
    this.seconds = seconds;
  }

  /** Returns {answer, error} as they are now, and calls `redraw` once there is a newer one. */
  read(address, redraw) {
    if (this.#question.address !== address) this.#question = { address, at: -Infinity };
    const question = this.#question;
    if (!document.hidden && !question.isWaiting && age(question.at) >= this.seconds) {
      question.isWaiting = true;
      request(address)
        .then(async (response) => ({ answer: await response.json(), error: null }))
        .catch((error) => ({ error: error.message }))
        .then((news) => Object.assign(question, news, { at: now(), isWaiting: false }))
        .then(redraw);
    }
    return question;
  }
}
