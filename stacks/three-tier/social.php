<?php

// The social site's pages: GET /feed?member=N, GET /profile?member=N, and POST /post?member=N with the text as body.

declare(strict_types=1);

namespace Corewise\Social;

require __DIR__ . '/store.php';

const POSTS_ON_A_PAGE = 30;
const MOST_POST_BYTES = 500;

function fail(int $status, string $message): never
{
    http_response_code($status);
    header('Content-Type: text/plain');
    exit("$message\n");
}

/** @param list<array<string, string>> $posts */
function render(string $title, int $member, array $posts): string
{
    usort($posts, fn (array $a, array $b): int => $b['written'] <=> $a['written']);
    $page = "<!doctype html>\n<title>" . htmlspecialchars($title) . "</title>\n";
    foreach (array_slice($posts, 0, POSTS_ON_A_PAGE) as $post) {
        $page .= sprintf(
            "<article><a href=\"/profile?member=%d\">%s</a><p>%s</p></article>\n",
            (int) $post['author'],
            gmdate('j M Y H:i', (int) $post['written']),
            htmlspecialchars($post['body']),
        );
    }
    return "$page<!-- member $member -->";
}

$member = filter_input(INPUT_GET, 'member', FILTER_VALIDATE_INT, ['options' => ['min_range' => 1]])
    ?: fail(400, 'member must be a number from 1 up');
$store = new Store();
$name = $store->read('name', [$member])[0]['name'] ?? fail(404, 'there is no such member');
$route = $_SERVER['SCRIPT_NAME'];

if ($route === '/post') {
    $body = (string) file_get_contents('php://input', length: MOST_POST_BYTES + 1);
    if ($body === '' || strlen($body) > MOST_POST_BYTES) {
        fail(400, 'a post has from 1 to ' . MOST_POST_BYTES . ' bytes');
    }
    $store->post($member, $body);
}
if ($route === '/feed') {
    $followed = array_map(intval(...), array_column($store->read('follows', [$member]), 'followed'));
    echo render("News for $name", $member, $store->read('posts', $followed));
} else {
    echo render($name, $member, $store->read('posts', [$member]));
}
