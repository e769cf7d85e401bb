<?php
// Usage: symfony.php HOST PORT. Runs a round of calls for each line of input, with the adapter's defaults.
require 'Symfony/Component/Cache/autoload.php';

use Symfony\Component\Cache\Adapter\MemcachedAdapter;

$cache = new MemcachedAdapter(MemcachedAdapter::createConnection("memcached://$argv[1]:$argv[2]"));
$keys = array_map(fn ($i) => "row.$i", range(0, 19));
for ($round = 0; fgets(STDIN) !== false; $round++) {
    foreach ($cache->getItems($keys) as $item) {
        if ($item->get() !== ($round ? ['round' => $round - 1] : null)) {
            exit("{$item->getKey()} is wrong\n");
        }
        $cache->saveDeferred($item->set(['round' => $round]));
    }
    $done = $cache->commit() && $cache->save($cache->getItem('gone')->set('x')) && $cache->deleteItem('gone') && !$cache->hasItem('gone');
    echo $done ? "ok\n" : "a write failed\n";
}
