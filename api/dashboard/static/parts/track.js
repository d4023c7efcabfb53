// A job and its history, followed by asking only for new points.

import { get, path } from "../api.js";
import { shortId, titleOf } from "../format.js";
import { hasEnded } from "./verdict.js";

const OVERVIEW = 1000;
const MOST_HELD = 6000;
const MOST_IN_A_ZOOM = 10_000;

export class Track {
  points = [];
  #detail = [];
  #next = -1;

  constructor(id) {
    this.address = path`v1/jobs/${id}`;
  }

  #history(query) {
    return get(`${this.address}/history`, query);
  }

  /** Gives whether more is to come. */
  async advance() {
    if (this.isDone) return false;
    const job = await get(this.address); // first, so that an ended job has all of its points
    const unseen = (job.progress?.step ?? -1) - this.#next;
    if (unseen > 0) {
      const startsOver = this.#next < 0 || this.points.length + unseen > MOST_HELD;
      const found = await this.#history(startsOver ? { points: OVERVIEW } : { after: this.#next, limit: MOST_HELD });
      this.points = startsOver ? found.points : this.points.concat(found.points);
      this.#next = found.next;
    }
    this.job = job;
    this.isDone = hasEnded(job);
    return !this.isDone;
  }

  /** An overview leaves points out. Fetch those between two values of `axis`, if they are few enough. */
  async zoom(axis, low, high) {
    this.#detail = [];
    if (low === undefined || this.points.length === this.#next + 1) return;
    const from = this.points.findLast((point) => point[axis] <= low)?.step ?? 0;
    const limit = (this.points.find((point) => point[axis] >= high)?.step ?? this.#next) - from + 1;
    if (limit > 0 && limit <= MOST_IN_A_ZOOM) this.#detail = (await this.#history({ after: from - 1, limit })).points;
  }

  get shown() {
    if (!this.#detail.length) return this.points;
    const [from, to] = [this.#detail[0].step, this.#detail.at(-1).step];
    return [...this.points.filter(({ step }) => step < from), ...this.#detail, ...this.points.filter(({ step }) => step > to)];
  }
}

export const advanceAll = async (tracks) => (await Promise.all(tracks.map((track) => track.advance()))).includes(true);

/** Tracks that share a name are told apart by their ids. */
export function labelsOf(tracks) {
  const titles = tracks.map(({ job }) => titleOf(job));
  return titles.map((title, place) =>
    titles.indexOf(title) === titles.lastIndexOf(title) ? title : `${title} ${shortId(tracks[place].job.id)}`,
  );
}
