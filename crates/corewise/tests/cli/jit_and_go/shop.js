// An Express application that spends three quarters of a request's time in priceItems.
const express = require('express');

const UNIT = 100000;

function priceItems(seed) {
  let sum = seed;
  for (let item = 0; item < 3 * UNIT; item++) sum = (Math.imul(sum, sum) + item) | 0;
  return sum;
}

function checkStock(seed) {
  let sum = seed;
  for (let item = 0; item < UNIT; item++) sum = (Math.imul(sum, sum) + item) | 0;
  return sum;
}

function loadCart(seed) {
  return priceItems(seed) + priceItems.length * String(seed).length;
}

function renderPage(seed) {
  return `total ${loadCart(seed)}, stock ${checkStock(seed)}`;
}

const app = express();
app.get('/', function serveCart(request, response) {
  response.send(renderPage(request.url.length));
});
require('assert').match(process.env.NODE_OPTIONS, /--no-warnings/, "the user's options are kept");
app.listen(Number(process.argv[2]), '127.0.0.1');
