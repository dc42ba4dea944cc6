// The connection to the dashboard's server, which comes back by itself.

const RETRY_MS = 1000;
const SILENCE_MS = 8000; // the server says something every two seconds

export class Connection {
  #socket;
  #selection = { number: 0 };
  #heardAt;

  constructor({ onFleet, onLiveView, onLost }) {
    Object.assign(this, { onFleet, onLiveView, onLost });
    this.#connect();
    setInterval(() => this.#check(), 1000);
    document.addEventListener("visibilitychange", () => this.#check()); // as after a sleep
  }

  /** Say what is shown: {device, source, pictures}, {} for the fleet, or {hidden}. */
  select(selection) {
    const { number, ...last } = this.#selection;
    if (JSON.stringify(last) === JSON.stringify(selection)) return;
    this.#selection = { ...selection, number: number + 1 };
    this.#send();
  }

  #send() {
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(this.#selection));
  }

  #connect() {
    this.#heardAt = Date.now();
    this.#socket = new WebSocket(new URL("live", location.href).href.replace(/^http/, "ws"));
    this.#socket.onopen = () => this.#send();
    this.#socket.onclose = () => this.#giveUp();
    this.#socket.onmessage = ({ data }) => {
      this.#heardAt = Date.now();
      const update = JSON.parse(data);
      if (update.fleet) this.onFleet(update);
      else if (update.look === this.#selection.number) this.onLiveView(update);
    };
  }

  #check() {
    if (this.#socket && Math.abs(Date.now() - this.#heardAt) > SILENCE_MS) this.#giveUp();
  }

  async #giveUp() {
    Object.assign(this.#socket, { onopen: null, onclose: null, onmessage: null }).close();
    this.#socket = null;
    this.onLost();
    // A WebSocket does not say why it was refused. Loaded anew, the page asks for the token.
    const answer = await fetch("./", { method: "HEAD", signal: AbortSignal.timeout(SILENCE_MS) }).catch(() => null);
    if (answer?.status === 401) location.reload();
    else setTimeout(() => this.#connect(), RETRY_MS);
  }
}

/** Like fetch, but a failure throws an Error whose message is for the operator. */
export async function request(address, options) {
  const answer = await fetch(address, options).catch(() => null);
  if (!answer) throw new Error("the dashboard does not answer");
  if (answer.ok) return answer;
  throw Object.assign(new Error(await answer.text()), { status: answer.status });
}
