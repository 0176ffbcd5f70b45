<?php
// The same kind of page as the built-in renderer's: generated articles, sorted, escaped and set as a table of exactly
// the size asked for.

const WORDS = [
    'adapter', 'backup', 'battery', 'cable', 'controller', 'display', 'driver', 'firmware', 'install', 'keyboard',
    'memory', 'network', 'printer', 'recovery', 'router', 'scanner', 'storage', 'update', 'utility', 'wireless',
    'for', 'with', 'after', 'fails', 'R&D', 'Q&A', '<beta>', '<none>', '"quiet"', '15"', "user's", "won't",
];

$id = filter_var($_GET['id'] ?? 0, FILTER_VALIDATE_INT, ['options' => ['min_range' => 0]]);
$bytes = filter_var($_GET['bytes'] ?? 20000, FILTER_VALIDATE_INT, ['options' => ['min_range' => 128, 'max_range' => 1 << 20]]);
if ($id === false || $bytes === false) {
    http_response_code(400);
    exit("id must be a whole number, and bytes one from 128 to 1048576\n");
}

mt_srand($id);
$titles = [];
for ($found = 0; $found < $bytes / 20; $found++) {
    $words = [];
    for ($left = mt_rand(5, 11); $left > 0; $left--) {
        $words[] = WORDS[mt_rand(0, count(WORDS) - 1)];
    }
    $titles[] = implode(' ', $words);
}
sort($titles, SORT_STRING | SORT_FLAG_CASE);

$page = "<!doctype html>\n<title>Page $id</title>\n<table>\n";
$end = "</table>\n<!-- page $id -->";
foreach ($titles as $title) {
    $row = sprintf(
        "<tr><td><a href=\"/page.php?id=%d\">%s</a></td><td>%.1f kB</td><td>%d downloads</td></tr>\n",
        mt_rand(100000, 999999), htmlspecialchars($title), mt_rand(10, 500000) / 10, mt_rand(0, 99999)
    );
    if (strlen($page) + strlen($row) + strlen($end) > $bytes) {
        break;
    }
    $page .= $row;
}
header("Content-Length: $bytes");
echo str_pad($page, $bytes - strlen($end)), $end;
