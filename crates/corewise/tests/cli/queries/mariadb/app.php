<?php

// Runs one query 20 times for each request, and a prepared one twice.

declare(strict_types=1);

$database = new mysqli('localhost', 'shop', socket: getenv('SOCKET'));
foreach (range(1, 20) as $number) {
    $database->query("SELECT /* hunter2 */ LENGTH('hunter2') + $number");
}
$prepared = $database->prepare('SELECT ABS(?)');
foreach ([1, 2] as $number) {
    $prepared->execute([$number]);
    $prepared->get_result();
}
