<?php

declare(strict_types=1);

define('DB_HOST', 'localhost:' . dirname(ABSPATH) . '/db.sock');
define('DB_NAME', 'wordpress');
define('DB_USER', 'wordpress');
define('DB_PASSWORD', '');
define('DB_CHARSET', 'utf8mb4');
$table_prefix = 'wp_';

// The address is whichever the client used.
define('WP_HOME', (empty($_SERVER['HTTPS']) ? 'http://' : 'https://') . ($_SERVER['HTTP_HOST'] ?? 'localhost'));
define('WP_SITEURL', WP_HOME);

// The keys and the passwords are public, so keep real data out of here.
foreach (['AUTH', 'SECURE_AUTH', 'LOGGED_IN', 'NONCE'] as $scheme) {
    define("{$scheme}_KEY", "corewise example $scheme key");
    define("{$scheme}_SALT", "corewise example $scheme salt");
}

define('WP_CONTENT_DIR', '/usr/share/wordpress/wp-content');
define('WP_DEFAULT_THEME', 'twentytwentythree');
define('DISALLOW_FILE_MODS', true);

// No cron, updates, feeds, mail or avatars: WordPress contacts no other host.
define('DISABLE_WP_CRON', true);
define('AUTOMATIC_UPDATER_DISABLED', true);
require_once ABSPATH . 'wp-includes/plugin.php';
add_filter('pre_http_request', fn (): WP_Error => new WP_Error('offline', 'This site contacts no other host.'));
add_filter('pre_wp_mail', '__return_false');
add_filter('pre_option_show_avatars', '__return_zero');
add_action('init', function (): void {
    foreach (['core', 'plugins', 'themes'] as $kind) {
        remove_action('admin_init', "_maybe_update_$kind");
    }
});

require_once ABSPATH . 'wp-settings.php';
