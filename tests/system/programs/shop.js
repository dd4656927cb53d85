// Usage: shop.js MODE runs until it is stopped. Tests find lines by the words in their comments.
'use strict';
const { Worker, isMainThread } = require('worker_threads');
const vm = require('vm');

function discount(price, i) {
  return (price * 31 + i) % 1009 % 101 % 11; // discount
}

class Cart {
  total(count) {
    let sum = 0;
    for (let i = 0; i < count; i++) sum = discount(sum, i); // total
    return sum;
  }
}

const shop = {};
shop.checkout = function (cart) {
  const captured = 20000;
  const size = () => captured;
  return cart.total(size()) + 1; // checkout
};

function größe𝒳(items) {
  return items.slice().sort((a, b) => {
    let order = a - b;
    for (let i = 0; i < 50; i++) order = order * 7 % 13; // compare
    return order;
  }).length;
}

function search(text) {
  return /(a|b|ab)*c/.test(text) + 1;
}

function parse(text) {
  return JSON.parse(text).length; // parse
}

// Exports one function, which counts its argument down to zero.
const countdown = new WebAssembly.Instance(new WebAssembly.Module(Buffer.from(
  '0061736d0100000001050160017f0003020100070501016600000a10010e000340200041016b22000d000b0b',
  'hex'))).exports.f;

let generated = 0;

// Functions of one shape come and go, so that their addresses are used again.
function churn() {
  const n = generated++;
  const made = vm.runInThisContext(`${'\n'.repeat(n % 50)}(function () {
    function inner${n}(x) { for (let i = 0; i < 40; i++) x = (x * 31 + i) % 1009; return x; }
    return function outer${n}() { let x = 0; for (let i = 0; i < 20000; i++) x = inner${n}(x); };
  })()`, { filename: `made${n}.js` });
  made();
  if (n % 4 === 0) globalThis.gc();
}

const items = Array.from({ length: 500 }, (_, i) => i * 7919 % 503);
const json = JSON.stringify(items.map((id) => ({ id, name: `item ${id}` })));
const modes = {
  cart: () => shop.checkout(new Cart()), // cart
  mixed() {
    größe𝒳(items);
    search('ab'.repeat(12));
    for (let i = 0; i < 10; i++) parse(json);
    countdown(2e6);
  },
  churn,
  exported() {
    for (let i = 0; i < 2000; i++) countdown(300);
  },
};

function work(mode) {
  for (;;) shop.result = modes[mode](); // work
}

if (!isMainThread) work('cart');
else if (process.argv[2] === 'worker') new Worker(__filename);
else work(process.argv[2]);
