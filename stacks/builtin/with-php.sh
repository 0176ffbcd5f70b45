# Starts PHP-FPM and then the server, if app is php.
{% if app == "php" %}
set -e
cd {{ scratch | quote }}

# Debian puts the version into the program's name.
for fpm in /usr/sbin/php-fpm* /usr/local/sbin/php-fpm* ""; do
    [ -x "$fpm" ] && break
done
if [ -z "$fpm" ]; then
    echo "php-fpm is not installed; on Debian or Ubuntu: sudo apt install php-fpm" >&2
    exit 1
fi

[ -e {{ (site ~ "/page.php") | quote }} ] || cp page.php {{ site | quote }}

# It returns once the pool listens. -n keeps out the host's php.ini, and with it OPcache, which is loaded again here
# and told to cache even a script that was written a moment ago.
"$fpm" --daemonize --allow-to-run-as-root -p "$PWD" -y php-fpm.conf \
    -n -d zend_extension=opcache -d opcache.file_update_protection=0

exec {{ corewise | quote }} serve "$@" --fastcgi ./php.sock
{% endif %}
