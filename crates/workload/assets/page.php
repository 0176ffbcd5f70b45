<?php

// The dynamic page of the generated sites: the back end's articles for one search, sorted, escaped and set as a table.
// GET /page.php?id=N&bytes=M answers with exactly M bytes. BACKEND_ADDRESS in the environment is the back end's.

declare(strict_types=1);

namespace Corewise\Support;

const DEFAULT_BYTES = 20_000;
const LEAST_BYTES = 128;
const MOST_BYTES = 1 << 20;
// A little under a row's mean length, so that the rows fill the page.
const BYTES_FOR_A_ROW = 140;
const PATIENCE_SECONDS = 10;

function fail(int $status, string $message): never
{
    http_response_code($status);
    header('Content-Type: text/plain');
    exit("$message\n");
}

function parameter(string $name, int $default, int $least, int $most): int
{
    $range = ['options' => ['min_range' => $least, 'max_range' => $most]];
    $value = filter_var($_GET[$name] ?? $default, FILTER_VALIDATE_INT, $range);
    return is_int($value) ? $value : fail(400, "$name must be a whole number from $least to $most");
}

/**
 * Asks over a connection that this process keeps, as an application does with its database.
 *
 * @return list<string> Rows of a title, a number, kilobytes and downloads, with tabs between.
 */
function search(int $id, int $count): array
{
    $address = getenv('BACKEND_ADDRESS') ?: fail(500, 'BACKEND_ADDRESS is not set');
    $flags = STREAM_CLIENT_CONNECT | STREAM_CLIENT_PERSISTENT;
    $backend = @stream_socket_client("tcp://$address", timeout: PATIENCE_SECONDS, flags: $flags)
        ?: fail(502, 'cannot reach the back end');
    stream_set_timeout($backend, PATIENCE_SECONDS);
    $length = @fwrite($backend, "$id $count\n") ? (int) fgets($backend) : 0;
    $rows = $length > 0 ? (string) stream_get_contents($backend, $length) : '';
    if ($rows === '' || strlen($rows) !== $length) {
        // The rest of this answer must not be taken for the next one.
        fclose($backend);
        fail(502, 'the back end did not answer');
    }
    return explode("\n", rtrim($rows));
}

/** @param list<string> $rows */
function render(int $id, array $rows, int $bytes): string
{
    $page = "<!doctype html>\n<title>Page $id</title>\n<table>\n";
    $end = "</table>\n<!-- page $id -->";
    $room = $bytes - strlen($end);
    sort($rows, SORT_NATURAL | SORT_FLAG_CASE);
    foreach ($rows as $row) {
        [$title, $number, $kilobytes, $downloads] = explode("\t", $row);
        $line = sprintf(
            "<tr><td><a href=\"/page.php?id=%d\">%s</a></td><td>%s kB</td><td>%s downloads</td></tr>\n",
            (int) $number,
            htmlspecialchars(ucfirst($title)),
            number_format((float) $kilobytes, 1),
            number_format((int) $downloads),
        );
        if (strlen($page) + strlen($line) > $room) {
            break;
        }
        $page .= $line;
    }
    return str_pad($page, $room) . $end;
}

$id = parameter('id', 0, 0, PHP_INT_MAX);
$bytes = parameter('bytes', DEFAULT_BYTES, LEAST_BYTES, MOST_BYTES);
$page = render($id, search($id, intdiv($bytes, BYTES_FOR_A_ROW) + 1), $bytes);
header("Content-Length: $bytes");
echo $page;
