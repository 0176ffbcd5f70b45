<?php usleep(getenv('MILLIS') * 1000);
