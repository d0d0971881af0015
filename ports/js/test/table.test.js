import assert from "node:assert/strict";
import { test } from "node:test";
import { readTable, timeline, writeTable } from "../page/table.js";

const last = (text) => [...readTable(text).columns.at(-1).values];

test("every way of saving one table gives the same numbers", () => {
  for (const text of [
    "t,x\n0,1.5\n1,\n2,-2\n",
    "\uFEFFt;x\r\n0;1,5\r\n1;NaN\r\n2;-2\r\n\r\n",
    "t;x, in m\n0,0;1.5\n0,5\n1,0;-2",
    "t\tx\n0\t1,5\n1\tunavailable\n2\t-2",
    't,"x;y"\n0,"1,5"\n1,\n2,-2',
    "t, x\n0, 1.5,\n1, ,\n2, -2,",
    "0,5;1,5\n1,5;\n2,5;-2",
    "on,1.5\noff,\non,-2",
    ",0\n0,1.5\n1,\n2,-2",
    "x\n1,5\n\n-2\n",
  ]) {
    assert.deepEqual(last(text), [1.5, NaN, -2], text);
  }
});

test("a file that cannot be read says why", () => {
  for (const [text, reason] of [
    [" \n", /empty/],
    ["t,x\n0,1", /two rows/],
    ["a,b\nc,d\ne,f", /No column can be read as numbers/],
    ['t,x\n0,"1\n1,2', /quote near line 2/],
    ["t,x\n0,1,5\n1,2,5", /"0,1,5" has more cells/],
    ["Logger 7\nt,x\n0,1\n1,2\n2,3", /"t,x" has more cells/],
    ["x\n1.234,5\n999,5", /thousands separator in "1.234,5"/],
    ['a,x\nu,"1,234"\nv,999', /may have a thousands separator/],
    ["x\n1.5\n2,5", /mixes decimal marks/],
  ]) {
    assert.throws(() => readTable(text), reason);
  }
});

test("times are read in full, and the newest may come first", () => {
  const times = (...cells) => timeline(readTable(`t;x\n${cells.join(";1\n")};1`), 0);
  const found = times("1970-01-02", "1970-01-01T02:00+0100", "1970-01-01 00:00:01,0625Z");
  assert.deepEqual(
    [found.order, [...found.times]],
    [
      [2, 1, 0],
      [1.0625, 3600, 86400],
    ],
  );
  assert.throws(() => times(1, 3, 2), /row 3, the time "2" of "t" is earlier/);
  assert.throws(() => times(1, "", 2), /row 2, .* is not a number/);
  assert.throws(() => times(1, 1), /never changes/);
});

test("the result keeps the file's marks, and no text becomes a formula", () => {
  const table = readTable("=x;note\n-1,5;@me\n2;-1+1");
  const written = writeTable(table, [{ name: "=x_value", values: [-1.25, NaN] }]);
  assert.equal(written, `\uFEFF"'=x";note;"'=x_value"\r\n-1,5;"'@me";-1,25\r\n2;"'-1+1";\r\n`);
});
