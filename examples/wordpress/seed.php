<?php

// Installs WordPress with the same users, posts and comments each time.

declare(strict_types=1);

// journey.toml knows the numbers of users and posts, the password, and some of the words.
const USERS = 500;
const POSTS = 200;
const TOPICS = ['garden', 'travel', 'music', 'bread', 'winter', 'harbour', 'bicycle', 'library'];
const WORDS = ['the', 'a', 'long', 'quiet', 'morning', 'road', 'we', 'found', 'made', 'with', 'after', 'old', 'new',
    'friends', 'light', 'small', 'town', 'again', 'and', 'every', 'year', 'near', 'river', 'house'];
const FIRST_DAY = 1704067200;

/** WordPress draws from PHP's own generator too, so the seed has this one. */
function draw(int $below): int
{
    static $count = 0;
    return crc32(md5((string) $count++)) % $below;
}

function sentence(int $words): string
{
    return ucfirst(implode(' ', array_map(fn (): string => WORDS[draw(count(WORDS))], range(1, $words)))) . '.';
}

function seedUser(int $number): int
{
    $name = "reader$number";
    return wp_insert_user(
        ['user_login' => $name, 'user_pass' => 'password', 'user_email' => "$name@example.com", 'role' => 'contributor']
    );
}

/** @param list<int> $users */
function seedPost(int $number, array $users): void
{
    $topic = TOPICS[draw(count(TOPICS))];
    $paragraph = fn (): string => '<!-- wp:paragraph --><p>' . sentence(60) . '</p><!-- /wp:paragraph -->';
    $written = FIRST_DAY + $number * DAY_IN_SECONDS;
    $post = wp_insert_post([
        'post_name' => "post-$number",
        'post_title' => ucfirst($topic) . " notes $number",
        'post_content' => implode("\n\n", array_map($paragraph, range(1, 4 + draw(5)))),
        'post_author' => $users[draw(USERS)],
        'post_category' => [wp_create_category(ucfirst($topic))],
        'post_date' => gmdate('Y-m-d H:i:s', $written),
        'post_status' => 'publish',
    ]);
    foreach (range(1, 2 + draw(7)) as $hour) {
        $author = get_userdata($users[draw(USERS)]);
        wp_insert_comment([
            'comment_post_ID' => $post,
            'user_id' => $author->ID,
            'comment_author' => $author->display_name,
            'comment_content' => sentence(25),
            'comment_date' => gmdate('Y-m-d H:i:s', $written + $hour * HOUR_IN_SECONDS),
        ]);
    }
}

define('WP_INSTALLING', true);
require __DIR__ . '/prepend.php';
require ABSPATH . 'wp-load.php';
require ABSPATH . 'wp-admin/includes/upgrade.php';

// The administrator gets a random password, which nobody learns.
wp_install('A blog', 'admin', 'admin@example.com', false);
wp_delete_post(1, true);
$wp_rewrite->set_permalink_structure('/%postname%/');
// The first request makes the rules, when every kind of page is registered.
delete_option('rewrite_rules');
wp_installing(false);

$users = array_map(seedUser(...), range(1, USERS));
foreach (range(1, POSTS) as $number) {
    seedPost($number, $users);
}
