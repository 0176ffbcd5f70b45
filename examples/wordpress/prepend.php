<?php

// Runs before every script. Debian's wp-config.php reads only /etc/wordpress, so this points WordPress to a folder
// with links to its files and to our own wp-config.php. PHP's temporary folder is the stack's writable one.

declare(strict_types=1);

define('ABSPATH', sys_get_temp_dir() . '/wordpress/');
