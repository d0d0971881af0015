export interface Preferences {
  /** From 0, the default, which has the least error, to 1, which has the least jitter. */
  steadiness?: number;
  /** Whether to doubt jumps from the first row. */
  expectOutliers?: boolean;
}

export interface Options extends Preferences {
  /** How many numbers are in a row. */
  channels: number;
  /** The default is "v4". "micro" is smaller and faster, and keeps its channels apart. */
  model?: "v4" | "micro";
  /** The usual time between rows. By default it follows the intervals so far. */
  period?: number;
}

/** One number for each channel. They are NaN until the channel's first reading. */
export interface Estimate {
  value: Float64Array;
  /** With `upper`, it bounds an 80% band. */
  lower: Float64Array;
  upper: Float64Array;
  /** Per unit of `dt`. */
  rate: Float64Array;
}

export interface Filter {
  /**
   * Takes one row, read `dt` after the last; one period later by default. NaN and null are no
   * reading. With one channel, the row may be a plain number. A refused row changes nothing.
   */
  step(row: ArrayLike<number | null> | number, dt?: number): Estimate;
  /** Sets both preferences, from the next row on. One that is left out gets its default. */
  setPreferences(preferences: Preferences): void;
  /** The stream so far and its options, with a version, the weights' identity and a checksum. */
  save(): Uint8Array;
  /** Carries on from what a filter of the same model and channels saved, in any port. */
  restore(saved: Uint8Array): void;
  /** Frees the filter's memory now. Otherwise the garbage collector does. */
  dispose(): void;
}

/** Loads the model's weights, if this is its first use, and starts a stream. */
export function createFilter(options: Options): Promise<Filter>;
