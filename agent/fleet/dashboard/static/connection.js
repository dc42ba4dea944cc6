// The connection to the dashboard's server, which comes back by itself.

const RETRY_MS = 1000;

export class Connection {
  #socket;
  #selection = { number: 0 };

  constructor({ onFleet, onLiveView, onLost }) {
    Object.assign(this, { onFleet, onLiveView, onLost });
    this.#connect();
  }

  /** Say what is shown: {device, source, pictures}, or {} for nothing. */
  select(selection) {
    const { number, ...last } = this.#selection;
    if (JSON.stringify(last) === JSON.stringify(selection)) return;
    this.#selection = { ...selection, number: number + 1 };
    this.#send();
  }

  #send() {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(this.#selection));
  }

  #connect() {
    this.#socket = new WebSocket(new URL("live", location.href).href.replace(/^http/, "ws"));
    this.#socket.onopen = () => this.#send();
    this.#socket.onmessage = ({ data }) => {
      const update = JSON.parse(data);
      if (update.fleet) this.onFleet(update.fleet);
      else if (update.look === this.#selection.number) this.onLiveView(update);
    };
    this.#socket.onclose = () => {
      this.onLost();
      setTimeout(() => this.#connect(), RETRY_MS);
    };
  }
}
