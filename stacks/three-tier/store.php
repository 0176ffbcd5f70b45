<?php

// The social site's data: members spread over the database's shards, and read through the caches.

declare(strict_types=1);

namespace Corewise\Social;

use Memcached;
use mysqli;
use mysqli_result;
use RuntimeException;

/** @phpstan-type Rows list<array<string, string>> */
final class Store
{
    private const QUERIES = [
        'name' => 'SELECT name FROM members WHERE id = %d',
        'follows' => 'SELECT followed FROM follows WHERE follower = %d',
        'posts' => 'SELECT author, written, body FROM posts WHERE author = %d ORDER BY id DESC LIMIT 10',
    ];

    private Memcached $cache;
    /** @var array<int, mysqli> */
    private array $shards = [];

    public function __construct()
    {
        // A persistent id keeps the connections open across requests.
        $this->cache = new Memcached('social');
        if ($this->cache->getServerList() === []) {
            $this->cache->setOption(Memcached::OPT_TCP_NODELAY, true);
            foreach (self::ports('CACHE_PORTS') as $port) {
                $this->cache->addServer((string) getenv('CACHE_HOST'), $port);
            }
        }
    }

    /**
     * @param key-of<self::QUERIES> $kind
     * @param list<int> $members
     * @return Rows The rows of all those members.
     */
    public function read(string $kind, array $members): array
    {
        /** @var array<string, Rows>|false $cached */
        $cached = $this->cache->getMulti(array_map(fn (int $member): string => "$kind:$member", $members));
        $rows = [];
        foreach ($members as $member) {
            array_push($rows, ...($cached["$kind:$member"] ?? $this->fetch($kind, $member)));
        }
        return $rows;
    }

    public function post(int $author, string $body): void
    {
        $insert = 'INSERT INTO posts (author, written, body) VALUES (?, UNIX_TIMESTAMP(), ?)';
        $statement = $this->shard($author)->prepare($insert) ?: throw new RuntimeException('cannot post');
        $statement->execute([$author, $body]);
        $this->fetch('posts', $author);
    }

    /**
     * Queries the database, and caches the result.
     *
     * @param key-of<self::QUERIES> $kind
     * @return Rows
     */
    private function fetch(string $kind, int $member): array
    {
        $result = $this->shard($member)->query(sprintf(self::QUERIES[$kind], $member));
        /** @var Rows $rows */
        $rows = $result instanceof mysqli_result ? $result->fetch_all(MYSQLI_ASSOC) : [];
        // Continuing without a cache would measure a different deployment.
        if (!$this->cache->set("$kind:$member", $rows)) {
            throw new RuntimeException('memcached: ' . $this->cache->getResultMessage());
        }
        return $rows;
    }

    private function shard(int $member): mysqli
    {
        $ports = self::ports('SHARD_PORTS');
        $port = $ports[$member % count($ports)];
        return $this->shards[$port] ??= new mysqli('p:' . getenv('SHARD_HOST'), 'social', 'social', 'social', $port);
    }

    /** @return list<int> */
    private static function ports(string $variable): array
    {
        return array_map(intval(...), explode(',', (string) getenv($variable)));
    }
}
